"""Keeps revisions whose steps or policies take long from holding up the others."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager

from autoscaler.kube.resources import Key
from autoscaler.policy.settings.document import is_quick_to_read, read_ahead
from autoscaler.runtime import clock
from autoscaler.runtime.time_slices import TimeSlices

# An ordinary step takes a tenth of this.
COSTLY_STEP_S = 0.005
# The part of the event loop's time that all costly steps share, in equal parts for each namespace that has any.
COSTLY_SHARE = 0.2
# Long policies that are read at once, beside those of revisions that requests wait for.
READS_AT_ONCE = 4


class StepPacer:
    """After two costly steps in a row, a revision waits for its turn. One alone may be the garbage collector's."""

    def __init__(self) -> None:
        # The cost of each revision's last step, and the lower of its last two; only while the last was costly.
        self._costs: dict[Key, tuple[float, float]] = {}
        self._turns: dict[Key, float] = {}
        # By namespace: when its next turn begins.
        self._free_at: dict[str, float] = {}

    def wait_s(self, key: Key) -> float:
        """0 means that it may step now."""
        now = clock.now()
        if (cost_s := self._costs.get(key, (0, 0))[1]) and key not in self._turns:
            self._free_at = {namespace: at for namespace, at in self._free_at.items() if at > now}
            self._turns[key] = self._free_at.setdefault(key.namespace, now)
            self._free_at[key.namespace] += cost_s * len(self._free_at) / COSTLY_SHARE
        return max(self._turns.get(key, now) - now, 0)

    @contextmanager
    def timing(self, key: Key) -> Iterator[None]:
        began = clock.cpu_s()
        try:
            yield
        finally:
            self._turns.pop(key, None)
            cost_s, before_s = clock.cpu_s() - began, self._costs.pop(key, (0, 0))[0]
            if cost_s > COSTLY_STEP_S:
                self._costs[key] = cost_s, min(cost_s, before_s)


class PolicyReader:
    """Reads long policies ahead of their revisions' steps, a little at a time.

    After a takeover or a change of the defaults all are due together. They queue, so that a wake-up can go first.
    """

    def __init__(self, slices: TimeSlices, on_read: Callable[[Key], None]) -> None:
        self._slices, self._on_read = slices, on_read
        self._tasks: dict[tuple[Key, bool], asyncio.Task[None]] = {}
        self._places = asyncio.Semaphore(READS_AT_ONCE)

    def is_read(self, key: Key, text: str, *, urgent: bool) -> bool:
        """If not, `on_read` is called when it is."""
        if is_quick_to_read(text):
            return True
        if (key, urgent) not in self._tasks:
            self._tasks[key, urgent] = asyncio.create_task(self._read(key, text, urgent=urgent))
        return False

    async def _read(self, key: Key, text: str, *, urgent: bool) -> None:
        try:
            async with AsyncExitStack() as queued:
                if not urgent:
                    await queued.enter_async_context(self._slices.lock((PolicyReader, key.namespace)))
                    await queued.enter_async_context(self._places)
                await read_ahead(text, self._slices, key)
        finally:
            del self._tasks[key, urgent]
            self._on_read(key)
