"""Scrapes of pods, on connections that stay open, and calls to their drain hooks."""

import asyncio
from typing import Self

from autoscaler.kube.pod_http import Connection, dial, too_large

SCRAPE_TIMEOUT_S = 2.0
IDLE_S = 10.0
_HEADERS = {"User-Agent": "podtide"}


class ScrapeError(Exception):
    """The message is the same each time for one cause, so a condition that quotes it is not rewritten."""


class TooLargeError(ScrapeError):
    pass


class RefusedError(ScrapeError):
    """The pod took no connection, or answered with a status below 500, so the request has had no effect."""


class Session:
    """An async context manager. Connections have no limit, so pods that hang cannot use up those of other pods."""

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._idle: dict[tuple[str, int, str], Connection] = {}
        self._sweep()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._next_sweep.cancel()
        for connection in self._idle.values():
            connection.transport.abort()

    async def fetch(self, ip: str, port: int, path: str, accept: str, most_bytes: int) -> bytes:
        headers = {**_HEADERS, "Accept": accept, "Accept-Encoding": "identity"}
        ends_at, late = self._loop.time() + SCRAPE_TIMEOUT_S, _late()
        kept = self._idle.pop((ip, port, path), None)
        while True:
            connection = kept if kept and not kept.transport.is_closing() else await self._dial(ip, port, ends_at, late)
            timer = self._loop.call_at(ends_at, connection.fail, late)
            outcome = await connection.send("GET", path, headers, most_bytes)
            timer.cancel()
            if isinstance(outcome, bytes):
                if (other := self._idle.setdefault((ip, port, path), connection)) is not connection:
                    connection.transport.close()
                    other.used = True
                return outcome
            # The pod may have closed a kept connection just as it was used.
            if connection is not kept or connection.received or outcome == late:
                raise (TooLargeError if outcome == too_large(most_bytes) else ScrapeError)(outcome)
            kept = None

    async def call(self, method: str, ip: str, port: int, path: str) -> None:
        """A request with no body, on a connection of its own, since it must not be sent twice. Any 2xx is success."""
        ends_at, late = self._loop.time() + SCRAPE_TIMEOUT_S, _late()
        connection = await self._dial(ip, port, ends_at, late)
        timer = self._loop.call_at(ends_at, connection.fail, late)
        try:
            outcome = await connection.send_once(method, path, {**_HEADERS, "Content-Length": "0"}, range(200, 300))
        finally:
            timer.cancel()
        if isinstance(outcome, str):
            raise (RefusedError if 300 <= connection.status < 500 else ScrapeError)(outcome)

    async def _dial(self, ip: str, port: int, ends_at: float, late: str) -> Connection:
        try:
            async with asyncio.timeout_at(ends_at):
                return await dial(ip, port)
        except OSError as error:
            raise RefusedError(late if isinstance(error, TimeoutError) else "took no connection") from None

    def _sweep(self) -> None:
        for key, connection in list(self._idle.items()):
            if not connection.used:
                self._idle.pop(key).transport.close()
            connection.used = False
        self._next_sweep = self._loop.call_later(IDLE_S, self._sweep)


def _late() -> str:
    return f"did not answer within {SCRAPE_TIMEOUT_S:g}s"
