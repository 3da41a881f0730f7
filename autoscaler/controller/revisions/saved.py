"""What a revision's next controller has to know, kept in the PodAutoscaler's status."""

import base64
import time
import zlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from autoscaler import clock
from autoscaler.controller.revisions.revision import Revision
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.plugins.seat import Seat
from decider.counting.table import Table

TIMERS_KEY = "podtide.dev/state"
LEARNED_KEY = "podtide.dev/learned"
# A count that fell more recently than this is not written. A restart then holds it for the whole delay.
SETTLED_PEAK_S = 30.0
MOST_PEAKS = 16
LATE_S = 10.0
LEARNED_EVERY_S = 900.0
LEARNED_AT_ZERO_EVERY_S = 60.0
MOST_LEARNED_BYTES = 2**19
LONGEST_LEARNED = 2**16
LONGEST_S = 86_400

Seconds = Annotated[float, msgspec.Meta(ge=0, le=LONGEST_S)]
Amount = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class Timers(msgspec.Struct, omit_defaults=True):
    """Times are Unix seconds."""

    version: Literal[1]
    # For the scale-down delay: counts, and when each was last asked for.
    peaks: list[tuple[Amount, Amount]] = []
    # Since when each pod has been held, by UID.
    holds: dict[str, Amount] = {}
    lingering_since: Amount | None = None
    # Only while some annotation is bad.
    good_annotations: dict[str, str] | None = None


class Learned(msgspec.Struct):
    version: Literal[1]
    start_time_s: Seconds | None
    service_time_s: Seconds | None
    # Each plugin's state, by its name and options.
    states: dict[str, msgspec.Raw]


class UnreadableError(Exception):
    def __init__(self, key: str, cause: Exception) -> None:
        super().__init__(f"status annotation {key} cannot be read ({cause}), so what it held is learned again")


def changes(revision: Revision, table: Table, now: float, *, leaving: bool = False) -> dict[str, str | None]:
    """The changes to `status.annotations` that are due."""
    stored = revision.autoscaler.status.get("annotations") or {}
    wanted = {TIMERS_KEY: _timers(revision, table, now)}
    every_s = 0 if leaving else LEARNED_EVERY_S if revision.members else LEARNED_AT_ZERO_EVERY_S
    if revision.has_learned and now - revision.learned_saved_at >= every_s:
        wanted[LEARNED_KEY] = _learned(revision)
    return {key: text for key, text in wanted.items() if stored.get(key) != text}


def stored_in(autoscaler: PodAutoscaler, changed: Mapping[str, str | None] | None = None) -> int:
    """Stands for what is stored, or will be once `changed` is written."""
    notes = {**(autoscaler.status.get("annotations") or {}), **(changed or {})}
    return hash((notes.get(TIMERS_KEY), notes.get(LEARNED_KEY)))


def came_late(autoscaler: PodAutoscaler, revision: Revision, now: float) -> bool:
    """Whether the watch on Leases ran ahead, and the last holder's parting write has only now been seen."""
    return now - revision.adopted_at < LATE_S and stored_in(autoscaler) not in revision.stored


def read_timers(autoscaler: PodAutoscaler) -> Timers:
    """Times come back on the controller's clock. Raises UnreadableError."""
    try:
        timers = msgspec.json.decode(
            (autoscaler.status.get("annotations") or {}).get(TIMERS_KEY, '{"version":1}'), type=Timers
        )
    except msgspec.DecodeError as error:
        raise UnreadableError(TIMERS_KEY, error) from None
    skew, now = _skew(), int(clock.now())
    timers.peaks = [(count, min(at - skew, now)) for count, at in timers.peaks[:MOST_PEAKS]]
    timers.holds = {uid: min(at - skew, now) for uid, at in timers.holds.items()}
    timers.lingering_since = timers.lingering_since and min(timers.lingering_since - skew, now)
    return timers


def restore_learned(revision: Revision) -> None:
    """Raises UnreadableError."""
    if not (text := (revision.autoscaler.status.get("annotations") or {}).get(LEARNED_KEY)):
        return
    try:
        learned = msgspec.json.decode(
            zlib.decompressobj().decompress(base64.b64decode(text), MOST_LEARNED_BYTES), type=Learned
        )
        revision.start_time_s, revision.service_time_s = learned.start_time_s, learned.service_time_s
        for seat in revision.panel.seats:
            if state := learned.states.get(_name_of(seat)):
                plugin = seat.entry.plugin
                seat.state = (
                    msgspec.json.decode(state, type=plugin.state_type) if plugin.function else bytes(state).decode()
                )
    except (ValueError, RecursionError, zlib.error, msgspec.DecodeError) as error:
        raise UnreadableError(LEARNED_KEY, error) from None


def _timers(revision: Revision, table: Table, now: float) -> str | None:
    skew, settled_s = _skew(), min(SETTLED_PEAK_S, revision.settings.spec.scale_down_delay_s / 5)
    holds = revision.earlier_holds | dict(revision.plan.descent.held_since)
    timers = Timers(
        version=1,
        peaks=[
            (count, at + skew) for count, at in table.delay.earlier(revision.row)[:MOST_PEAKS] if now - at >= settled_s
        ],
        holds={uid: int(at) + skew for uid, at in sorted(holds.items()) if uid in revision.members},
        lingering_since=None if revision.lingering_since is None else int(revision.lingering_since) + skew,
        good_annotations=dict(sorted(revision.good_annotations.items())) or None if revision.settings.faults else None,
    )
    return None if timers == _NO_TIMERS else msgspec.json.encode(timers).decode()


def _learned(revision: Revision) -> str | None:
    states = {_name_of(seat): _raw(seat) for seat in revision.panel.seats if seat.state is not None}
    start_s, service_s = (each and min(each, LONGEST_S) for each in (revision.start_time_s, revision.service_time_s))
    learned = Learned(1, start_s, service_s, states)
    text = base64.b64encode(zlib.compress(msgspec.json.encode(learned))).decode()
    return text if states and len(text) <= LONGEST_LEARNED else None


def _raw(seat: Seat) -> msgspec.Raw:
    state: Any = seat.state
    return msgspec.Raw(msgspec.json.encode(state) if seat.entry.plugin.function else state)


def _name_of(seat: Seat) -> str:
    entry = seat.entry
    return f"{entry.plugin.name} {zlib.crc32(repr(sorted(entry.options.items())).encode()):08x}"


def _skew() -> int:
    """How far the wall clock has jumped since this process started."""
    return round(time.time() - clock.now())


_NO_TIMERS = Timers(version=1)
