"""Shares out the event loop's time among long jobs, so that Leases and wake-ups wait for one short slice at most.

A thread would not do: while it ran Python, the loop would wait for the interpreter's lock at every socket call.
"""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from autoscaler.runtime import clock

# A job that is done within this time never waits.
FIRST_SLICE_S = 0.0003
SLICE_S = 0.001
REST_S = 0.002


class TimeSlices:
    """Namespaces take turns, and within one its revisions do. A revision's jobs run one after another."""

    def __init__(self) -> None:
        # An asyncio lock serves its waiters in order.
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self._slice_ends_at = 0.0

    @asynccontextmanager
    async def job(self, revision: tuple[str, str]) -> AsyncIterator["Job"]:
        async with AsyncExitStack() as held:
            yield Job(self, revision, held)

    def lock(self, name: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    async def next_slice(self, namespace: str) -> float:
        """Wait for a turn, and return when it ends."""
        async with self.lock(namespace), self.lock(None):
            if clock.now() >= self._slice_ends_at:
                await asyncio.sleep(REST_S)
                self._slice_ends_at = clock.now() + SLICE_S
        return self._slice_ends_at


class Job:
    def __init__(self, slices: TimeSlices, revision: tuple[str, str], held: AsyncExitStack) -> None:
        self._slices, self._revision, self._held = slices, revision, held
        self._ends_at, self._is_long = clock.now() + FIRST_SLICE_S, False

    async def checkpoint(self) -> None:
        """Call this between small pieces of work. It returns at once while the slice lasts."""
        if clock.now() >= self._ends_at:
            if not self._is_long:
                self._is_long = True
                await self._held.enter_async_context(self._slices.lock(self._revision))
            self._ends_at = await self._slices.next_slice(self._revision[0])
