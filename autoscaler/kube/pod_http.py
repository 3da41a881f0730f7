"""Bounded HTTP/1.1 requests to a pod's own IP. aiohttp would take several times the CPU."""

import asyncio
from collections.abc import Container, Mapping
from typing import cast

import httptools

from autoscaler.kube.pods import host_port

MOST_HEAD_BYTES = 2**16
# Headers and chunks of the body. Each costs a call, however short it is.
MOST_PIECES = 20_000
_BROKEN = "gave no complete HTTP reply"


async def dial(ip: str, port: int) -> "Connection":
    """Raises OSError. The caller sets the deadline, for this and for each request."""
    host = host_port(ip, port)
    return (await asyncio.get_running_loop().create_connection(lambda: Connection(host), ip, port))[1]


class Connection(asyncio.Protocol):
    """After a request for `path`, `status` is the reply's status or 0, and `received` counts the reply's bytes."""

    transport: asyncio.Transport

    def __init__(self, host: str) -> None:
        self._host = host
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[bytes | str] | None = None
        self._body = bytearray()
        self._most_bytes = self.received = self.status = self._pieces = 0
        self._good_statuses: Container[int] = ()
        self._framed = self._ends_by_close = False
        self.used = True
        # `location` is the reply's header of that name.
        self.path = self.location = ""

    def send(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        most_bytes: int,
        good_statuses: Container[int] = (200,),
    ) -> asyncio.Future[bytes | str]:
        """Send a request with no body. The future gets the reply's body, or what went wrong."""
        reply = self._reply = asyncio.Future[bytes | str]()
        self._most_bytes, self._good_statuses, self.used = most_bytes, good_statuses, True
        self.received = self.status = self._pieces = 0
        self._framed = self._ends_by_close = False
        self.path, self.location = path, ""
        if self.transport.is_closing():
            self._settle(_BROKEN)
        else:
            fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            self.transport.write(f"{method} {path} HTTP/1.1\r\nHost: {self._host}\r\n{fields}\r\n".encode())
        return reply

    async def send_once(
        self, method: str, path: str, headers: Mapping[str, str], good_statuses: Container[int] = (200,)
    ) -> bytes | str:
        """Like `send`, for a short reply, and then close the connection."""
        try:
            return await self.send(method, path, {**headers, "Connection": "close"}, MOST_HEAD_BYTES, good_statuses)
        finally:
            self.transport.abort()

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
            self.fail(too_large(self._most_bytes))
        else:
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                # A sloppy header does not take back the status line before it.
                self.status = self._parser.get_status_code()
                self.fail(_BROKEN)

    def connection_lost(self, error: Exception | None) -> None:
        self._settle(bytes(self._body) if self._ends_by_close and error is None else _BROKEN)
        # The parser refers back to this object.
        del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        self._count_piece()
        if name.lower() == b"location":
            self.location = value.decode("latin-1")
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
            self.fail(too_large(self._most_bytes))

    def on_message_complete(self) -> None:
        self._settle(bytes(self._body))
        if not self._parser.should_keep_alive():
            self.transport.close()

    def _count_piece(self) -> None:
        self._pieces += 1
        if self._pieces > MOST_PIECES:
            self.fail(f"sent its reply in more than {MOST_PIECES} pieces")
            # Stops the parser.
            raise OverflowError

    def _settle(self, outcome: bytes | str) -> None:
        reply, self._reply = self._reply, None
        self._body.clear()
        if reply and not reply.done():
            reply.set_result(outcome)


def too_large(most_bytes: int) -> str:
    return f"sent more than {most_bytes} bytes"
