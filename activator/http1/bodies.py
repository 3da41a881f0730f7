"""Bodies delimited by close, length or chunks. Each `read` takes the payload so far, and nothing past the end."""

import re

from activator.http1.fields import clean_trailers
from activator.http1.reader import MessageError, Reader

CHUNKED_FIELD = b"Transfer-Encoding: chunked\r\n"
LONGEST_CHUNK_LINE = 4096
# A chunk has three parts: its size, its data and its end.
PARTS_A_TURN = 3 * 256
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[\t\x20-\x7e\x80-\xff]*)?\r\n")


class Body:
    """A body that lasts as long as its connection, as either direction of a tunnel does."""

    __slots__ = ("done", "trailers")
    # Whether the last `read` stopped early, because it had done a turn's work.
    yielded = False

    def __init__(self) -> None:
        self.done = False
        self.trailers = b""

    def read(self, reader: Reader) -> bytes:
        return reader.take(len(reader.buffer))

    def read_as_chunk(self, reader: Reader) -> bytes:
        """Like `read`, in chunked coding. Framing is always written afresh, so both hops agree on it."""
        payload = self.read(reader)
        chunk = b"%x\r\n%b\r\n" % (len(payload), payload) if payload else b""
        return b"%b0\r\n%b\r\n" % (chunk, self.trailers) if self.done else chunk


class SizedBody(Body):
    __slots__ = ("_left",)

    def __init__(self, length: int) -> None:
        self.done = not length
        self.trailers = b""
        self._left = length

    def read(self, reader: Reader) -> bytes:
        payload = reader.take(self._left)
        self._left -= len(payload)
        self.done = not self._left
        return payload


class ChunkedBody(Body):
    __slots__ = ("_left", "_read_part", "_trailer_limit", "yielded")

    def __init__(self, trailer_limit: int) -> None:
        super().__init__()
        self._trailer_limit = trailer_limit
        self._left, self.yielded = 0, False
        # A plain function, since a bound method here would make a cycle for the garbage collector to find.
        self._read_part = ChunkedBody._size

    def read(self, reader: Reader) -> bytes:
        pieces: list[bytes] = []
        self.yielded = False
        while reader.buffer and not self.done:
            self.yielded = len(pieces) >= PARTS_A_TURN
            if self.yielded or (piece := self._read_part(self, reader)) is None:
                break
            pieces.append(piece)
        return b"".join(pieces)

    # Each method below reads one part of a chunk, and returns any payload, or None while more bytes are needed.

    def _size(self, reader: Reader) -> bytes | None:
        if (line := reader.take_line(LONGEST_CHUNK_LINE)) is None:
            return None
        if not (match := _CHUNK_LINE.fullmatch(line)):
            raise MessageError(400, "malformed chunk size")
        self._left = int(match[1], 16)
        self._read_part = ChunkedBody._data if self._left else ChunkedBody._trailers
        return b""

    def _data(self, reader: Reader) -> bytes | None:
        piece = reader.take(self._left)
        self._left -= len(piece)
        if not self._left:
            self._read_part = ChunkedBody._data_end
        return piece

    def _data_end(self, reader: Reader) -> bytes | None:
        if not reader.skip_line_end():
            if len(reader.buffer) < 2:
                return None
            raise MessageError(400, "a chunk is longer than its size says")
        self._read_part = ChunkedBody._size
        return b""

    def _trailers(self, reader: Reader) -> bytes | None:
        if not reader.skip_line_end():
            if (block := reader.take_fields(self._trailer_limit)) is None:
                return None
            self.trailers = clean_trailers(block)
        self.done = True
        return b""


NO_BODY = SizedBody(0)
