"""Just enough HTTP/1.1 to tell where a message ends, so that its bytes can be passed on unchanged."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

CHUNK_BYTES = 2**16
# What a peer can cause by breaking off, or by breaking the protocol.
BROKEN = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)


@dataclass(frozen=True)
class Head:
    raw: bytes
    first_line: list[str]
    headers: dict[str, str]

    @property
    def chunked(self) -> bool:
        return self.headers.get("transfer-encoding", "").endswith("chunked")

    @property
    def sized(self) -> bool:
        return self.chunked or "content-length" in self.headers

    @property
    def keeps_alive(self) -> bool:
        connection = self.headers.get("connection", "")
        return "keep-alive" in connection if "HTTP/1.0" in self.first_line else "close" not in connection


async def read_head(reader: asyncio.StreamReader) -> Head:
    raw = await reader.readuntil(b"\r\n\r\n")
    first, *lines = raw.decode("latin-1").strip().split("\r\n")
    fields = (line.lower().partition(":") for line in lines)
    head = Head(raw, first.split(" ", 2), {name: value.strip() for name, _, value in fields})
    if len(head.first_line) < 2 or not head.headers.get("content-length", "0").isdecimal():
        raise ValueError("not HTTP/1.1")
    return head


async def copy_body(head: Head, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    if not head.chunked:
        await _copy_exactly(int(head.headers.get("content-length", 0)), reader, writer)
        return
    while size := int((line := await reader.readuntil(b"\r\n")).partition(b";")[0], 16):
        writer.write(line)
        await _copy_exactly(size + len(b"\r\n"), reader, writer)
    writer.write(line)
    while line != b"\r\n":
        writer.write(line := await reader.readuntil(b"\r\n"))
        await writer.drain()


async def copy_rest(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Pass on everything, and then the end of the stream or its failure."""
    try:
        while (data := await reader.read(CHUNK_BYTES)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
    except OSError:
        writer.transport.abort()
    with suppress(OSError):
        if not writer.is_closing():
            writer.write_eof()


async def _copy_exactly(size: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while size:
        data = await reader.read(min(size, CHUNK_BYTES))
        if not data or writer.is_closing():
            raise EOFError("the body was cut short")
        size -= len(data)
        writer.write(data)
        await writer.drain()
