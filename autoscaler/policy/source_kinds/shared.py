"""One read of a source whose result several signals wait for."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SharedRead(Generic[T]):
    """The read is cancelled once every waiter has given up."""

    def __init__(self, read: Coroutine[Any, Any, T]) -> None:
        # A future for each waiter, since thousands of `asyncio.shield` on one task take quadratic time to cancel.
        self._waiters: list[asyncio.Future[None]] = []
        self._given_up = 0
        self._task = asyncio.create_task(read)
        self._task.add_done_callback(self._wake)

    @property
    def is_over(self) -> bool:
        return self._task.done() or self._task.cancelling() > 0

    async def wait(self) -> T:
        """Call this only while the read is not over."""
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        try:
            await waiter
        except asyncio.CancelledError:
            self._given_up += 1
            if self._given_up == len(self._waiters):
                self.close()
            raise
        return self._task.result()

    def close(self) -> None:
        self._task.cancel()

    def _wake(self, _: object) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
