"""Scrapes of pods, on connections that stay open, and calls to their drain hooks."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable
from contextlib import suppress
from typing import Self
from urllib.parse import urljoin, urlsplit

from autoscaler.kube.pod_http import Connection, dial, too_large
from autoscaler.kube.pods import host_port

SCRAPE_TIMEOUT_S = 2.0
# A slow page is fetched fewer times, so that the reading is still fresh when it ends.
FETCH_AGAIN_S = 2.0
IDLE_S = 10.0
MOST_REDIRECTS = 3
_PAGE_OR_REDIRECT = frozenset({200, 301, 302, 303, 307, 308})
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
        """Follows redirects that stay at this address and port."""
        key, ends_at = (ip, port, path), self._loop.time() + SCRAPE_TIMEOUT_S
        for _ in range(MOST_REDIRECTS + 1):
            connection, body = await self._get(key, path, accept, most_bytes, ends_at)
            if connection.status == 200:
                return body
            path = _redirected(ip, port, path, connection.location)
        raise ScrapeError(f"redirected more than {MOST_REDIRECTS} times")

    async def fetch_again(
        self, ip: str, port: int, path: str, accept: str, most_bytes: int, *, times: int
    ) -> AsyncGenerator[bytes]:
        """The page just fetched, each time on a new connection, so that any of a server's processes may answer.

        Only one request is open at a time, or a gauge of requests in flight would count podtide's own.
        """
        if kept := self._idle.pop((ip, port, path), None):
            # A server with one thread takes no other connection while this one is open.
            kept.transport.close()
            path = kept.path
        stops_at, late = self._loop.time() + FETCH_AGAIN_S, _late()
        connections = [await self._dial(ip, port, self._loop.time() + SCRAPE_TIMEOUT_S, late)]
        try:
            for left in reversed(range(times)):
                connection, ends_at = connections[-1], self._loop.time() + SCRAPE_TIMEOUT_S
                reply = connection.send("GET", path, _get_headers(accept), most_bytes)
                if goes_on := left > 0 and self._loop.time() < stops_at:
                    # While one process is busy with the reply, another is likely to take the next connection.
                    connections.append(await self._dial(ip, port, ends_at, late))
                outcome = await self._by(ends_at, connection, reply)
                connection.transport.close()
                if isinstance(outcome, str):
                    raise _error(outcome, most_bytes)
                yield outcome
                if not goes_on:
                    return
        finally:
            for connection in connections:
                connection.transport.abort()

    async def call(self, method: str, ip: str, port: int, path: str, timeout_s: float = 0) -> None:
        """A request with no body, on a connection of its own, since it must not be sent twice. Any 2xx is success."""
        ends_at, late = self._loop.time() + SCRAPE_TIMEOUT_S, _late()
        connection = await self._dial(ip, port, ends_at, late)
        reply = connection.send_once(method, path, {**_HEADERS, "Content-Length": "0"}, range(200, 300))
        outcome = await self._by(ends_at + max(timeout_s - SCRAPE_TIMEOUT_S, 0), connection, reply, timeout_s)
        if isinstance(outcome, str):
            raise (RefusedError if 300 <= connection.status < 500 else ScrapeError)(outcome)

    async def _get(
        self, key: tuple[str, int, str], path: str, accept: str, most_bytes: int, ends_at: float
    ) -> tuple[Connection, bytes]:
        """One request, on the connection that is kept for `key` if there is one."""
        (ip, port, _), kept, late = key, self._idle.pop(key, None), _late()
        while True:
            connection = kept if kept and not kept.transport.is_closing() else await self._dial(ip, port, ends_at, late)
            reply = connection.send("GET", path, _get_headers(accept), most_bytes, _PAGE_OR_REDIRECT)
            outcome = await self._by(ends_at, connection, reply)
            if isinstance(outcome, bytes):
                if (other := self._idle.setdefault(key, connection)) is not connection:
                    connection.transport.close()
                    other.used = True
                return connection, outcome
            # The pod may have closed a kept connection just as it was used.
            if connection is not kept or connection.received or outcome == late:
                raise _error(outcome, most_bytes)
            kept = None

    async def _by(
        self, ends_at: float, connection: Connection, reply: Awaitable[bytes | str], timeout_s: float = 0
    ) -> bytes | str:
        timer = self._loop.call_at(ends_at, connection.fail, _late(timeout_s))
        try:
            return await reply
        finally:
            timer.cancel()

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


def _late(timeout_s: float = 0) -> str:
    return f"did not answer within {timeout_s or SCRAPE_TIMEOUT_S:g}s"


def _error(failure: str, most_bytes: int) -> ScrapeError:
    return (TooLargeError if failure == too_large(most_bytes) else ScrapeError)(failure)


def _get_headers(accept: str) -> dict[str, str]:
    return {**_HEADERS, "Accept": accept, "Accept-Encoding": "identity"}


def _redirected(ip: str, port: int, path: str, location: str) -> str:
    """The path that a redirect leads to. A pod must not be able to send the controller anywhere else."""
    with suppress(ValueError):
        url = urlsplit(urljoin(f"http://{host_port(ip, port)}{path}", location))
        target = (url.path or "/") + (url.query and f"?{url.query}")
        if (url.scheme, url.hostname, url.port or 80) == ("http", ip, port) and re.fullmatch(r"/[!-~]{,1023}", target):
            return target
    raise ScrapeError("redirected to something other than a path at its own address and port, which is not followed")
