"""The calls to pods that are under way, and what came of each pod's latest one."""

import asyncio
from typing import Generic, TypeVar

R = TypeVar("R")

# A step takes a result in long before this. If none does, the call is made again.
KEPT_S = 60.0


class CallLog(Generic[R]):
    """By pod UID, since a pod can pass from one revision to another while a call is under way."""

    def __init__(self) -> None:
        self.under_way: dict[str, asyncio.Task[None]] = {}
        self.results: dict[str, R] = {}

    def add(self, uid: str, result: R) -> None:
        self.results[uid] = result
        asyncio.get_running_loop().call_later(KEPT_S, self._drop, uid, result)

    def close(self) -> None:
        for task in self.under_way.values():
            task.cancel()

    def _drop(self, uid: str, result: R) -> None:
        if self.results.get(uid) is result:
            del self.results[uid]
