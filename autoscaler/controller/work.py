"""The controller's two queues. Work is done, and writes are sent, only for the revisions whose shards it holds."""

import asyncio
from collections.abc import Iterable
from contextvars import ContextVar
from functools import partial

from autoscaler.controller.queue import Job, WorkQueue
from autoscaler.controller.revisions.revision import Revision
from autoscaler.kube.resources import Key
from autoscaler.sharding.shards import Shards

SCALING_WORKERS = 32
PUBLISHING_WORKERS = 16

# The revision that the present task writes for.
_subject: ContextVar[Key | None] = ContextVar("subject", default=None)


class Work:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._scaling, self.publishing = WorkQueue(), WorkQueue()

    def touch(self, key: Key, *, urgent: bool = False) -> None:
        if self._shards.owns(key):
            self._scaling.add(key, urgent=urgent)

    def touch_all(self, revisions: Iterable[Revision]) -> None:
        for revision in revisions:
            self.touch(revision.key)

    def may_write(self) -> bool:
        key = _subject.get()
        return self._shards.membership.valid and (key is None or self._shards.owns(key))

    async def run(self, scale: Job, publish: Job) -> None:
        await asyncio.gather(
            self._scaling.run(partial(self._if_owned, scale), SCALING_WORKERS),
            self.publishing.run(partial(self._if_owned, publish), PUBLISHING_WORKERS),
        )

    async def _if_owned(self, job: Job, key: Key) -> float | None:
        _subject.set(key)
        return await job(key) if self._shards.owns(key) else None
