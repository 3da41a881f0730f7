"""Header fields, sorted into those that pass through and those that this hop acts on.

httptools gets whole heads only. Given a stream, it could neither pause between pipelined requests nor be told that a
reply to HEAD has no body.
"""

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
REQUEST_FIELDS = HOP_BY_HOP | INTERNAL | PROBE_FIELDS | {b"host", b"x-forwarded-for"}
_USUAL_OPTIONS = frozenset({b"close", b"keep-alive"})


class Fields:
    """`lines` pass through as they came. `own` holds the named ones in lower case, with repeats joined by commas."""

    __slots__ = ("_own_names", "lines", "own", "url")

    def __init__(self, own_names: frozenset[bytes]) -> None:
        self._own_names = own_names
        self.lines: list[bytes] = []
        self.own: dict[bytes, bytes] = {}
        self.url = b""

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        lowered = name.lower()
        if lowered not in self._own_names:
            self.lines.append(b"%b: %b\r\n" % (name, value))
        elif lowered in self.own:
            self.own[lowered] += b", " + value.rstrip()
        else:
            self.own[lowered] = value.rstrip()

    def apply_connection(self) -> frozenset[bytes]:
        """Drop the fields that Connection names, and return its options."""
        if (connection := self.own.get(b"connection")) is None:
            return frozenset()
        options = tokens(connection)
        if not options <= _USUAL_OPTIONS:
            self.lines = [line for line in self.lines if line[: line.index(b":")].lower() not in options]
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


def tokens(value: bytes) -> frozenset[bytes]:
    return frozenset(value.lower().replace(b",", b" ").split())


def parse(parser: httptools.HttpRequestParser | httptools.HttpResponseParser, head: bytes) -> None:
    try:
        parser.feed_data(head)
    except httptools.HttpParserUpgrade:
        pass
    except httptools.HttpParserError as error:
        raise MessageError(400, f"malformed HTTP: {error}") from None


def clean_trailers(block: bytes) -> bytes:
    """Check a trailer section, and drop what could not have passed as a header either."""
    fields = Fields(REQUEST_FIELDS)
    parse(httptools.HttpResponseParser(fields), b"HTTP/1.1 200 OK\r\n" + block)
    return b"".join(fields.lines)
