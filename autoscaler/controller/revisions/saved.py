"""What a revision's next controller has to know, kept in the PodAutoscaler's status annotations."""

import base64
import zlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec

from autoscaler.controller.inputs.policy_history import NO_HISTORY, PolicyHistory
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.removals import Detached, read_note
from autoscaler.policy.plugins.instance import PluginInstance
from autoscaler.runtime import clock
from decider.engine.adoption import MOST_PEAKS, Timers

TIMERS_KEY = "podtide.dev/state"
LEARNED_KEY = "podtide.dev/learned"
POLICIES_KEY = "podtide.dev/policies"
# For this long after adoption, a stored value that this controller did not write is its predecessor's last.
LATE_S = 10.0
LEARNED_EVERY_S = 900.0
LEARNED_AT_ZERO_EVERY_S = 60.0
MOST_LEARNED_BYTES = 2**19
LONGEST_LEARNED = 2**16
LONGEST_S = 86_400

Seconds = Annotated[float, msgspec.Meta(ge=0, le=LONGEST_S)]
Amount = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class _StoredTimers(msgspec.Struct, omit_defaults=True):
    """Times are Unix seconds."""

    version: Literal[1]
    peaks: list[tuple[Amount, Amount]] = []
    holds: dict[str, Amount] = {}
    lingering_since: Amount | None = None
    paused_count: Amount | None = None
    idle_since: Amount | None = None
    # Only while some annotation is bad.
    good_annotations: dict[str, str] | None = None


class _StoredLearned(msgspec.Struct):
    version: Literal[1]
    start_time_s: Seconds | None
    service_time_s: Seconds | None
    # Each plugin's state, by its name and a checksum of its options.
    states: dict[str, msgspec.Raw]


class UnreadableError(Exception):
    def __init__(self, key: str, cause: Exception) -> None:
        super().__init__(f"status annotation {key} cannot be read ({cause}), so what it held is learned again")


class SaveSchedule:
    """When what has been learned is next written, and which stored values this controller knows of."""

    __slots__ = ("_adopted_at", "_has_learned", "_known", "_saved_at")

    def __init__(self, stored: Mapping[str, str], now: float) -> None:
        self._adopted_at = self._saved_at = now
        self._has_learned = False
        self._known: tuple[int, ...] = (_fingerprint(stored),)

    def note_learned(self) -> None:
        self._has_learned = True

    @property
    def has_unsaved(self) -> bool:
        return self._has_learned

    def is_due(self, now: float, *, has_pods: bool, leaving: bool = False) -> bool:
        every_s = 0 if leaving else LEARNED_EVERY_S if has_pods else LEARNED_AT_ZERO_EVERY_S
        return self._has_learned and now - self._saved_at >= every_s

    def note_sending(self, stored: Mapping[str, str | None]) -> None:
        """`stored` is all status annotations as they will be after the write."""
        self._known = (*self._known[-7:], _fingerprint(stored))

    def note_saved(self, now: float) -> None:
        self._saved_at, self._has_learned = now, False

    def is_superseded(self, stored: Mapping[str, str], now: float) -> bool:
        """Whether the last controller's final write showed in the cache only after this one gained the shard."""
        return now - self._adopted_at < LATE_S and _fingerprint(stored) not in self._known


def read_timers(stored: Mapping[str, str]) -> tuple[Timers, Mapping[str, str]]:
    """Return the timers, on the controller's clock, and the last good annotations. Raises UnreadableError."""
    try:
        timers = msgspec.json.decode(stored.get(TIMERS_KEY, '{"version":1}'), type=_StoredTimers)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableError(TIMERS_KEY, error) from None
    skew, now = clock.skew_s(), int(clock.now())
    return Timers(
        peaks=[(count, min(at - skew, now)) for count, at in timers.peaks[:MOST_PEAKS]],
        held_since={uid: min(at - skew, now) for uid, at in timers.holds.items()},
        requests_open_since=timers.lingering_since and min(timers.lingering_since - skew, now),
        paused_count=timers.paused_count,
        idle_since=timers.idle_since and min(timers.idle_since - skew, now),
    ), timers.good_annotations or {}


def timers_text(timers: Timers, good_annotations: Mapping[str, str]) -> str | None:
    """None if there is nothing to store."""
    since, skew = timers.requests_open_since, clock.skew_s()
    stored = _StoredTimers(
        version=1,
        peaks=[(count, int(at) + skew) for count, at in timers.peaks],
        holds={uid: int(at) + skew for uid, at in sorted(timers.held_since.items())},
        lingering_since=None if since is None else int(since) + skew,
        paused_count=timers.paused_count,
        idle_since=None if timers.idle_since is None else int(timers.idle_since) + skew,
        good_annotations=dict(sorted(good_annotations.items())) or None,
    )
    return None if stored == _StoredTimers(1) else msgspec.json.encode(stored).decode()


def read_policies(stored: Mapping[str, str], pods: Iterable[PodRecord]) -> PolicyHistory:
    """A detached pod has a copy, for when its PodAutoscaler has gone or been made anew. Raises UnreadableError."""
    notes = (note for pod in pods if (note := read_note(Detached, pod.annotations)) and note.policies)
    newest = max(notes, key=lambda note: note.at, default=None)
    text = stored.get(POLICIES_KEY) or (newest and newest.policies)
    try:
        return msgspec.json.decode(text, type=PolicyHistory) if text else NO_HISTORY
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableError(POLICIES_KEY, error) from None


def policies_text(history: PolicyHistory) -> str | None:
    """Stored before any edit, since another controller's webhook may be the first to see one."""
    return msgspec.json.encode(history).decode() if history.protects else None


def restore_learned(stored: Mapping[str, str], plugins: Iterable[PluginInstance]) -> tuple[float | None, float | None]:
    """Give the plugins their states, and return the start time and the service time. Raises UnreadableError."""
    if not (text := stored.get(LEARNED_KEY)):
        return None, None
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), MOST_LEARNED_BYTES)
        learned = msgspec.json.decode(data, type=_StoredLearned)
        for instance in plugins:
            if state := learned.states.get(_name_of(instance)):
                instance.load_state(bytes(state))
    except (ValueError, RecursionError, zlib.error, msgspec.DecodeError) as error:
        raise UnreadableError(LEARNED_KEY, error) from None
    return learned.start_time_s, learned.service_time_s


def learned_text(
    plugins: Iterable[PluginInstance], start_time_s: float | None, service_time_s: float | None
) -> str | None:
    """None if there is nothing to store, or too much."""
    states = {_name_of(each): msgspec.Raw(state) for each in plugins if (state := each.dump_state())}
    start_s, service_s = (each and min(each, LONGEST_S) for each in (start_time_s, service_time_s))
    text = base64.b64encode(zlib.compress(msgspec.json.encode(_StoredLearned(1, start_s, service_s, states)))).decode()
    return text if states and len(text) <= LONGEST_LEARNED else None


def _name_of(instance: PluginInstance) -> str:
    entry = instance.entry
    return f"{entry.plugin.name} {zlib.crc32(repr(sorted(entry.options.items())).encode()):08x}"


def _fingerprint(stored: Mapping[str, str | None]) -> int:
    return hash((stored.get(TIMERS_KEY), stored.get(LEARNED_KEY), stored.get(POLICIES_KEY)))
