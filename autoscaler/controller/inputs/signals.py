"""Each revision's signals: which reading stands behind each name, and why one has no value."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from autoscaler.controller.conditions import Problem
from autoscaler.controller.inputs.polling import Poller, Reading
from autoscaler.controller.work import Work
from autoscaler.kube.client import Api
from autoscaler.kube.resources import Key
from autoscaler.policy.settings.entry_faults import fault_of_missing_source
from autoscaler.policy.settings.resolve import Defaults
from autoscaler.policy.settings.signals import NotAllowedError, Signal, query_of
from autoscaler.policy.settings.sources import SourceEntry
from autoscaler.runtime import clock
from decider.plugins.answers import one_line
from decider.text import listed

# While pods are being removed, a signal that a guard reads is kept this fresh, whatever its source's interval.
FRESH_FOR_GUARDS_S = 5.0
_EMPTY = "gave an empty result; check its names; only if the source is known to send nothing for 0, set 'missing: 0'"


class _Bound(NamedTuple):
    signal: Signal
    poller: Poller | None
    reading: Reading | None
    # Why the signal has neither a poller nor a reading.
    refusal: Problem | None = None

    @property
    def value(self) -> float | None:
        reading = self.reading
        if reading is None or reading.failure or not reading.has_ended_once:
            return None
        return self.signal.missing if reading.value is None else reading.value

    @property
    def is_lower_bound(self) -> bool:
        return self.reading is not None and self.reading.is_lower_bound


class Signals:
    __slots__ = ("_is_awaited", "_on_news", "_problem", "bound", "changed_at")

    def __init__(self, on_news: Callable[[bool], None] = lambda _: None) -> None:
        """`on_news` is told whether the condition has changed too."""
        self.bound: dict[str, _Bound] = {}
        self.changed_at: float | None = clock.now()
        self._on_news, self._is_awaited = on_news, False
        self._problem: Problem | None = None

    def values(self) -> dict[str, float | None]:
        return {name: each.value for name, each in self.bound.items()}

    def most_pods(self) -> dict[str, int]:
        return {name: most for name, each in self.bound.items() if each.reading and (most := each.reading.most_pods)}

    def lacks_any(self, names: Iterable[str]) -> bool:
        return any(self.bound[name].value is None for name in names if name in self.bound)

    def has_lower_bound(self, names: Iterable[str]) -> bool:
        return any(self.bound[name].is_lower_bound for name in names if name in self.bound)

    def lacks_reading(self, names: Iterable[str]) -> bool:
        return any(each.value is None or not each.reading for name in names if (each := self.bound.get(name)))

    def read_at(self, names: Iterable[str]) -> float | None:
        """When the oldest reading of these signals began."""
        bound = (self.bound[name] for name in names if name in self.bound)
        return min((each.reading.read_at for each in bound if each.reading), default=None)

    def read_again(self, names: Iterable[str], older_than: float) -> None:
        """For a removal that waits for newer readings. The revision is stepped when one comes."""
        for _, poller, reading, _ in (self.bound[name] for name in names if name in self.bound):
            if poller and reading and reading.read_at < older_than:
                self._is_awaited = True
                # A source that fails is left to its interval.
                if reading.began_at < older_than or not reading.failure:
                    poller.read_soon(reading)

    def cause(self, name: str) -> str | None:
        """Why a signal has no value."""
        signal, _, reading, refusal = each = self.bound[name]
        if each.value is not None:
            return None
        cause = refusal.message if refusal else "has not been read yet"
        if reading and reading.has_ended_once:
            cause = reading.failure or _EMPTY
        return f"source {one_line(signal.source)} {cause}"

    def problem(self) -> Problem | None:
        bound = self.bound.items()
        lasting = [name for name, each in bound if each.value is None and (not each.reading or each.reading.is_lasting)]
        if not lasting:
            return None
        reason = next((refusal.reason for name in lasting if (refusal := self.bound[name].refusal)), "SourceFailed")
        return Problem(reason, listed(f"{name}: {self.cause(name)}" for name in lasting))

    def note_problem(self) -> bool:
        """Whether the problem differs from the last time."""
        before, self._problem = self._problem, self.problem()
        return before != self._problem

    def on_read(self, has_changed: bool) -> None:
        if has_changed:
            self.changed_at = clock.now()
        if has_changed or self._is_awaited:
            self._is_awaited = False
            self._on_news(self.note_problem())


NO_SIGNALS = Signals()
NO_SIGNALS.changed_at = None


class SignalReader:
    """Keeps a poller for each source that some revision of this controller reads."""

    def __init__(self, api: Api, own_namespace: str, work: Work) -> None:
        self._api, self._own_namespace, self._work = api, own_namespace, work
        # A source whose entry has changed has two, until its revisions have been stepped.
        self._pollers: list[Poller] = []
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def pollers(self) -> Collection[Poller]:
        return self._pollers

    def follow(self, key: Key, before: Signals, wanted: Mapping[str, Signal], defaults: Defaults) -> Signals:
        """Readings that `before` shares with the result are kept."""
        signals = Signals(partial(self._on_news, key)) if wanted else NO_SIGNALS
        for name, signal in wanted.items():
            try:
                query = query_of(signal, key.namespace, defaults.sources)
            except NotAllowedError as refusal:
                problem = Problem("SourceNotAllowed", str(refusal))
                if fault := fault_of_missing_source(defaults, signal.source, key.namespace):
                    problem = Problem("SourceInvalid", f"has no good version; an operator has to correct {fault}")
                signals.bound[name] = _Bound(signal, None, None, problem)
            else:
                poller = self._poller(query.entry)
                signals.bound[name] = _Bound(signal, poller, poller.subscribe(query, signals.on_read))
        self.drop(before)
        signals.note_problem()
        return signals

    def drop(self, signals: Signals) -> None:
        for _, poller, reading, _ in signals.bound.values():
            if poller and reading:
                poller.unsubscribe(reading, signals.on_read)
                if not poller.readings and poller in self._pollers:
                    self._pollers.remove(poller)
                    self._closing.add(task := asyncio.create_task(poller.close()))
                    task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._closing, *(poller.close() for poller in self._pollers))

    def _on_news(self, key: Key, must_publish: bool) -> None:
        # An outage changes every revision's condition at once, and must not get ahead of a wake-up.
        if must_publish:
            self._work.changed(key)
        else:
            self._work.due(key, urgent=True)

    def _poller(self, entry: SourceEntry) -> Poller:
        found = next((each for each in self._pollers if each.entry is entry or each.entry == entry), None)
        if found is None:
            self._pollers.append(found := Poller(entry, self._api, self._own_namespace))
        return found
