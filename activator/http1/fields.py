"""Header fields, sorted into those that pass through and those that this hop acts on.

httptools gets only complete heads. On a stream, that parser could neither pause between pipelined requests nor be told
that a reply to HEAD has no body.
"""

import re
from collections.abc import Iterable

import httptools

from activator.http1.reader import MessageError
from activator.routing.probes import PROBE_FIELDS

HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"content-length",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"transfer-encoding",
        b"upgrade",
    }
)
INTERNAL = frozenset(
    {
        b"k-network-hash",
        b"k-original-host",
        b"k-passthrough-lb",
        b"k-proxy-request",
        b"knative-serving-namespace",
        b"knative-serving-revision",
    }
)
_SINGLE_OPTIONS = {name: frozenset({name}) for name in (b"close", b"keep-alive")}
_NO_OPTIONS = frozenset[bytes]()


def _lines_named(names: frozenset[bytes]) -> re.Pattern[bytes]:
    return re.compile(rb"\r\n(%b):[ \t]*([^\r]*)" % b"|".join(sorted(names)), re.IGNORECASE)


REQUEST_FIELDS = _lines_named(HOP_BY_HOP | INTERNAL | PROBE_FIELDS | {b"host", b"x-forwarded-for"})
REPLY_FIELDS = _lines_named(HOP_BY_HOP)


class Fields:
    """`lines` pass through unchanged. `own` maps lower-case names that match `own_lines` to comma-joined values."""

    __slots__ = ("first_line", "lines", "own")

    def __init__(
        self,
        parser: httptools.HttpRequestParser | httptools.HttpResponseParser,
        head: bytes,
        own_lines: re.Pattern[bytes],
    ) -> None:
        """The parser only checks the head. A call into Python for each field would cost several times as much."""
        if head[0] in b"\r\n":
            raise MessageError(400, "lines must end in CR LF")
        try:
            parser.feed_data(head)
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError as error:
            raise MessageError(400, f"malformed HTTP: {error}") from None
        parts = own_lines.split(head[:-2])
        self.first_line, _, passing = b"".join(parts[::3]).partition(b"\r\n")
        self.lines = [passing]
        own: dict[bytes, bytes] = {}
        for place in range(1, len(parts), 3):
            name, value = parts[place].lower(), parts[place + 1].rstrip()
            own[name] = own[name] + b", " + value if name in own else value
        self.own = own

    def apply_connection(self) -> frozenset[bytes]:
        """Drop the fields that Connection names, and return its options."""
        if (connection := self.own.get(b"connection")) is None:
            return _NO_OPTIONS
        if single := _SINGLE_OPTIONS.get(connection):
            return single
        options, lines = tokens(connection), b"".join(self.lines).splitlines(keepends=True)
        self.lines = [line for line in lines if line.partition(b":")[0].lower() not in options]
        return options

    def framing(self) -> tuple[int | None, bool]:
        """Return the Content-Length, if any, and whether the body is chunked."""
        length, coding = self.own.get(b"content-length"), self.own.get(b"transfer-encoding")
        if coding is None:
            if length is not None and not (length.isdigit() and len(length) < 20):
                raise MessageError(400, "Content-Length must be a single number of up to 19 digits")
            return None if length is None else int(length), False
        if length is not None:
            raise MessageError(400, "send Content-Length or Transfer-Encoding, not both")
        if coding.lower() != b"chunked":
            raise MessageError(501, "the only supported Transfer-Encoding is chunked")
        return None, True


def render_fields(fields: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(b"%b: %b\r\n" % field for field in fields)


def tokens(value: bytes) -> frozenset[bytes]:
    return frozenset(value.lower().replace(b",", b" ").split())


def clean_trailers(block: bytes) -> bytes:
    """Check a trailer section, and drop what could not have passed as a header either."""
    return Fields(httptools.HttpResponseParser(None), b"HTTP/1.1 200 OK\r\n" + block, REQUEST_FIELDS).lines[0]
