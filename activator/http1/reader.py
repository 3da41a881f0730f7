"""Bytes that have arrived on a connection and are not yet used."""

import re

from activator.request import Refusal

_CR = ord("\r")
_LINE_ENDS = re.compile(rb"(?:\r\n)*+")
_LOOSE_LINE_ENDS = re.compile(rb"(?:\r?\n)*+")
_EMPTY_LINE = re.compile(rb"\n\r?\n")


class MessageError(Exception):
    """A message cannot be relayed. The status applies to a bad request; a pod's bad reply is always a 502."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.refusal = Refusal(status, reason)


class Reader:
    __slots__ = ("_searched", "buffer")

    def __init__(self) -> None:
        self.buffer = bytearray()
        # How far the buffer has been searched, so that a peer that sends a byte at a time causes no rescans.
        self._searched = 0

    def take(self, most: int) -> bytes:
        buffer = self.buffer
        self._searched = 0
        if most >= len(buffer):
            taken = bytes(buffer)
            buffer.clear()
        else:
            taken = bytes(buffer[:most])
            del buffer[:most]
        return taken

    def take_through(self, mark: bytes, limit: int) -> bytes | None:
        """Take everything up to and including `mark`, or return None while it has not come."""
        buffer, start = self.buffer, self._searched
        found = buffer.find(mark, start, limit)
        if found >= 0:
            return self.take(found + len(mark))
        self._await_more(limit, len(mark))
        if buffer.find(b"\n\n", start) >= 0:
            raise MessageError(400, "lines must end in CR LF")
        return None

    def take_head(self, limit: int) -> bytes | None:
        buffer = self.buffer
        if not self._searched and (end := buffer.find(b"\r\n\r\n", 0, limit) + 4) > 3 and buffer[0] != _CR:
            # Nearly every head arrives whole.
            head = bytes(buffer if end == len(buffer) else buffer[:end])
            del buffer[:end]
            return head
        # Some peers send an empty line after a body.
        self._skip(_LINE_ENDS)
        return self.take_fields(limit)

    def take_line(self, limit: int) -> bytes | None:
        return self.take_through(b"\n", limit)

    def take_fields(self, limit: int) -> bytes | None:
        """Take one or more lines, and the empty line that ends them."""
        return self.take_through(b"\r\n\r\n", limit)

    def skip_line_end(self) -> bool:
        return self.buffer.startswith(b"\r\n") and bool(self.take(2))

    def _skip(self, pattern: re.Pattern[bytes]) -> None:
        if (found := pattern.match(self.buffer)) and found.end():
            self.take(found.end())

    def _await_more(self, limit: int, mark_bytes: int) -> None:
        if len(self.buffer) >= limit:
            raise MessageError(431, f"the headers, or a chunk's, are longer than {limit} bytes")
        self._searched = max(0, len(self.buffer) - mark_bytes)


class ReplyReader(Reader):
    """Also takes lines that end in LF alone, and returns them with CR LF.

    That is safe only for replies: their framing is written afresh, and nothing before this hop has read them.
    """

    __slots__ = ()

    def take_head(self, limit: int) -> bytes | None:
        if self.buffer and self.buffer[0] <= _CR:
            self._skip(_LOOSE_LINE_ENDS)
        return self.take_fields(limit)

    def take_line(self, limit: int) -> bytes | None:
        line = super().take_line(limit)
        return line and _with_crlf(line)

    def take_fields(self, limit: int) -> bytes | None:
        if found := _EMPTY_LINE.search(self.buffer, self._searched, limit):
            return _with_crlf(self.take(found.end()))
        self._await_more(limit, len(b"\n\r\n"))
        return None

    def skip_line_end(self) -> bool:
        return bool(self.take(1)) if self.buffer.startswith(b"\n") else super().skip_line_end()


def _with_crlf(lines: bytes) -> bytes:
    return lines.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
