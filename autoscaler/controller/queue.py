"""A work queue: each key is worked on by one task at a time, and tried again with back-off when it fails."""

import asyncio
import logging
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from autoscaler.kube.client import ApiError
from autoscaler.kube.resources import Key
from autoscaler.runtime.backoff import Backoff

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.05
LONGEST_RETRY_S = 5.0
# Returned by work that is waiting for something that no watch shows, to get the back-off of a failure.
RETRY = math.inf
# Returns the seconds until the key needs another look, or None.
Job = Callable[[Key], Awaitable[float | None]]


class WorkQueue:
    def __init__(self) -> None:
        self._waiting: OrderedDict[Key, None] = OrderedDict()
        self._running: set[Key] = set()
        # Keys that were added while they were being worked on, and whether any of those additions was urgent.
        self._again: dict[Key, bool] = {}
        self._backoffs: dict[Key, Backoff] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._available = asyncio.Semaphore(0)

    def add(self, key: Key, *, urgent: bool = False) -> None:
        if key in self._running:
            self._again[key] = urgent or self._again.get(key, False)
            return
        if key not in self._waiting:
            self._waiting[key] = None
            self._available.release()
        if urgent:
            self._waiting.move_to_end(key, last=False)

    async def run(self, work: Job, workers: int) -> None:
        await asyncio.gather(*(self._serve(work) for _ in range(workers)))

    async def _serve(self, work: Job) -> None:
        while True:
            await self._available.acquire()
            key, _ = self._waiting.popitem(last=False)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            self._running.add(key)
            delay_s = await self._attempt(work, key)
            self._running.remove(key)
            if key in self._again:
                self.add(key, urgent=self._again.pop(key))
            elif delay_s is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay_s, self.add, key)
            # Work that writes nothing never waits, and a long queue of it would starve the link.
            await asyncio.sleep(0)

    async def _attempt(self, work: Job, key: Key) -> float | None:
        try:
            delay_s = await work(key)
        except ApiError as error:
            # These only mean that the cache is a moment behind.
            log.log(logging.DEBUG if error.status in (404, 409) else logging.WARNING, "%s: %s", key, error)
            if error.retry_after_s:
                await asyncio.sleep(min(error.retry_after_s, LONGEST_RETRY_S))
        except Exception:
            log.exception("%s: could not be reconciled", key)
        else:
            if delay_s != RETRY:
                self._backoffs.pop(key, None)
                return delay_s
        return self._backoffs.setdefault(key, Backoff(FIRST_RETRY_S, LONGEST_RETRY_S)).next_s()
