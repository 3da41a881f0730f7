"""The controller's queues. Work is done, and writes are sent, only for the revisions whose shards it holds."""

import asyncio
from contextvars import ContextVar
from functools import partial

from autoscaler.controller.queue import Job, WorkQueue
from autoscaler.controller.sharding.held import HeldShards
from autoscaler.kube.resources import Key
from autoscaler.runtime.time_slices import TimeSlices

STEPPING_WORKERS = 32
PUBLISHING_WORKERS = 16
ANSWERING_WORKERS = 8
MARKING_WORKERS = 8

# The revision that the present task writes for.
_subject: ContextVar[Key | None] = ContextVar("subject", default=None)


class Work:
    """The queues are separate so that a slow webhook or plugin never stands between a request and its pod."""

    def __init__(self, shards: HeldShards, slices: TimeSlices) -> None:
        self.shards, self.slices = shards, slices
        self._stepping, self._publishing, self._answering = WorkQueue(), WorkQueue(), WorkQueue()
        self._marking = WorkQueue()
        self._changed: set[Key] = set()
        self._delayed: set[Key] = set()

    def changed(self, key: Key, *, urgent: bool = False) -> None:
        """Something about the revision has changed: step, and then publish."""
        if self.shards.owns(key):
            self._changed.add(key)
            self._stepping.add(key, urgent=urgent)

    def due(self, key: Key, *, urgent: bool = False) -> None:
        """Only its load or a timer calls for a step, so there is nothing to publish unless the decision changes."""
        self._stepping.add(key, urgent=urgent)

    def take_changed(self, key: Key) -> bool:
        """Whether `changed` has been called for this revision since the last time."""
        was_changed = key in self._changed
        self._changed.discard(key)
        return was_changed

    def publish(self, key: Key, after_s: float = 0) -> None:
        if after_s:
            self._delayed.add(key)
            asyncio.get_running_loop().call_later(after_s, self._end_delay, key)
        elif self.shards.owns(key) and key not in self._delayed:
            self._publishing.add(key)

    def answer(self, key: Key) -> None:
        self._answering.add(key)

    def mark(self, key: Key) -> None:
        """Set or remove the revision's mark against Knative's garbage collector."""
        self._marking.add(key)

    def may_write(self) -> bool:
        key = _subject.get()
        return self.shards.membership.valid and (key is None or self.shards.owns(key))

    async def run(self, step: Job, publish: Job, answer: Job, mark: Job) -> None:
        await asyncio.gather(
            self._stepping.run(partial(self._if_owned, step), STEPPING_WORKERS),
            self._publishing.run(partial(self._if_owned, publish), PUBLISHING_WORKERS),
            self._answering.run(partial(self._if_owned, answer), ANSWERING_WORKERS),
            self._marking.run(partial(self._if_owned, mark), MARKING_WORKERS),
        )

    def _end_delay(self, key: Key) -> None:
        self._delayed.discard(key)
        self.publish(key)

    async def _if_owned(self, job: Job, key: Key) -> float | None:
        _subject.set(key)
        if self.shards.owns(key):
            return await job(key)
        self._changed.discard(key)
        return None
