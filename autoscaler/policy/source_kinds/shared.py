"""What the signals of one source share: a read that several wait for, and a connection."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any, Generic, Protocol, TypeVar

from podtide import Source


class Connection(Protocol):
    async def close(self) -> None: ...


T = TypeVar("T")
C = TypeVar("C", bound=Connection)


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


class KeptConnection(Generic[C]):
    """Made by the first read, and again once it is lost. Reads that come together share one attempt."""

    def __init__(self, connect: Callable[[], Coroutine[Any, Any, C]], is_open: Callable[[C], bool]) -> None:
        self._connect, self._is_open = connect, is_open
        self._connection: C | None = None
        self._attempt: SharedRead[C] | None = None

    async def get(self) -> C:
        if self._connection is not None and self._is_open(self._connection):
            return self._connection
        if self._attempt is None or self._attempt.is_over:
            self._attempt = SharedRead(self._renew())
        return await self._attempt.wait()

    async def aclose(self) -> None:
        if self._attempt:
            self._attempt.close()
        if self._connection is not None:
            await self._connection.close()

    async def _renew(self) -> C:
        if (lost := self._connection) is not None:
            self._connection = None
            with suppress(Exception):
                await lost.close()
        self._connection = await self._connect()
        return self._connection


async def kept_client(source: Source, name: str, *arguments: object) -> Any:
    """The source's one client for these arguments. `name` is MODULE:CLASS, in this package."""
    if (key := f"{name}{arguments}") not in source.clients:
        # A client's library takes memory that other controllers can do without, and too long for the event loop.
        client_class = await asyncio.to_thread(resolve_name, f"{__package__}.{name}")
        if key not in source.clients:
            source.clients[key] = client_class(source, *arguments)
    return source.clients[key]
