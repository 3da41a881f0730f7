"""Bounded requests to a pod's own IP, on connections that stay open. aiohttp would take several times the CPU."""

import asyncio
from collections.abc import Container
from typing import Self, cast

import httptools

from autoscaler.kube.pods import host_port

SCRAPE_TIMEOUT_S = 2.0
IDLE_S = 10.0
MOST_HEAD_BYTES = 2**16
# Headers and chunks of the body. Each costs a call, however short it is.
MOST_PIECES = 20_000
_REQUEST = "GET {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: podtide\r\nAccept: {}\r\nAccept-Encoding: identity\r\n\r\n"
_CALL = "{} {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: podtide\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_BROKEN = "gave no complete HTTP reply"


class ScrapeError(Exception):
    """The message is the same each time for one cause, so a condition that quotes it is not rewritten."""


class TooLargeError(ScrapeError):
    pass


class RefusedError(ScrapeError):
    """The pod took no connection, or answered with a status below 500, so the request has had no effect."""


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[bytes | str] | None = None
        self._body = bytearray()
        self._most_bytes = self.received = self.status = self._pieces = 0
        self._good_statuses: Container[int] = ()
        self._framed = self._ends_by_close = False
        self.used = True

    def send(
        self, request: bytes, most_bytes: int, good_statuses: Container[int] = (200,)
    ) -> asyncio.Future[bytes | str]:
        """The future gets the body, or what went wrong."""
        self._reply, self._most_bytes, self.received, self.used = asyncio.Future(), most_bytes, 0, True
        self._framed = self._ends_by_close = False
        self._good_statuses, self._pieces = good_statuses, 0
        self.transport.write(request)
        return self._reply

    def fail(self, failure: str) -> None:
        self.transport.abort()
        self._settle(failure)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.received += len(data)
        if self._reply is None:
            self.transport.abort()
        elif self.received > self._most_bytes + MOST_HEAD_BYTES:
            self.fail(_too_large(self._most_bytes))
        else:
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                self.fail(_BROKEN)

    def connection_lost(self, error: Exception | None) -> None:
        self._settle(bytes(self._body) if self._ends_by_close and error is None else _BROKEN)
        # The parser refers back to this object.
        del self._parser

    def on_header(self, name: bytes, _: bytes) -> None:
        self._count_piece()
        self._framed = self._framed or name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self._ends_by_close = not self._framed
        status = self.status = self._parser.get_status_code()
        if status not in self._good_statuses:
            self.fail(f"answered {status}{', and redirects are not followed' * (status // 100 == 3)}")

    def on_body(self, data: bytes) -> None:
        self._count_piece()
        self._body += data
        if len(self._body) > self._most_bytes:
            self.fail(_too_large(self._most_bytes))

    def on_message_complete(self) -> None:
        self._settle(bytes(self._body))
        if not self._parser.should_keep_alive():
            self.transport.close()

    def _count_piece(self) -> None:
        self._pieces += 1
        if self._pieces > MOST_PIECES:
            self.fail(f"sent its reply in more than {MOST_PIECES} pieces")
            # Stops the parser.
            raise ScrapeError

    def _settle(self, outcome: bytes | str) -> None:
        reply, self._reply = self._reply, None
        self._body.clear()
        if reply and not reply.done():
            reply.set_result(outcome)


class Session:
    """An async context manager. It has no limit on connections: pods that hang must not use up those of others."""

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._idle: dict[tuple[str, int, str], _Connection] = {}
        self._sweep()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._next_sweep.cancel()
        for connection in self._idle.values():
            connection.transport.abort()

    async def fetch(self, ip: str, port: int, path: str, accept: str, most_bytes: int) -> bytes:
        request, ends_at = (
            _REQUEST.format(path, host_port(ip, port), accept).encode(),
            self._loop.time() + SCRAPE_TIMEOUT_S,
        )
        late = _late()
        kept = self._idle.pop((ip, port, path), None)
        while True:
            connection = kept if kept and not kept.transport.is_closing() else await self._dial(ip, port, ends_at, late)
            timer = self._loop.call_at(ends_at, connection.fail, late)
            outcome = await connection.send(request, most_bytes)
            timer.cancel()
            if isinstance(outcome, bytes):
                if (other := self._idle.setdefault((ip, port, path), connection)) is not connection:
                    connection.transport.close()
                    other.used = True
                return outcome
            # The pod may have closed a kept connection just as it was used.
            if connection is not kept or connection.received or outcome == late:
                raise (TooLargeError if outcome == _too_large(most_bytes) else ScrapeError)(outcome)
            kept = None

    async def call(self, method: str, ip: str, port: int, path: str) -> None:
        """A request with no body, on a connection of its own, since it must not be sent twice. Any 2xx is success."""
        ends_at, late = self._loop.time() + SCRAPE_TIMEOUT_S, _late()
        connection = await self._dial(ip, port, ends_at, late)
        timer = self._loop.call_at(ends_at, connection.fail, late)
        try:
            request = _CALL.format(method, path, host_port(ip, port)).encode()
            outcome = await connection.send(request, MOST_HEAD_BYTES, range(200, 300))
        finally:
            timer.cancel()
            connection.transport.abort()
        if isinstance(outcome, str):
            raise (RefusedError if 300 <= connection.status < 500 else ScrapeError)(outcome)

    async def _dial(self, ip: str, port: int, ends_at: float, late: str) -> _Connection:
        try:
            async with asyncio.timeout_at(ends_at):
                connection = (await self._loop.create_connection(_Connection, ip, port))[1]
        except OSError as error:
            raise RefusedError(late if isinstance(error, TimeoutError) else "took no connection") from None
        if connection.transport.is_closing():
            raise ScrapeError(_BROKEN)
        return connection

    def _sweep(self) -> None:
        for key, connection in list(self._idle.items()):
            if not connection.used:
                self._idle.pop(key).transport.close()
            connection.used = False
        self._next_sweep = self._loop.call_later(IDLE_S, self._sweep)


def _too_large(most_bytes: int) -> str:
    return f"sent more than {most_bytes} bytes"


def _late() -> str:
    return f"did not answer within {SCRAPE_TIMEOUT_S:g}s"
