"""A reply's head: a pod's, rewritten for the client, or the activator's own."""

from http import HTTPStatus

import httptools

from activator.http1.bodies import CHUNKED_FIELD, NO_BODY, Body, ChunkedBody, SizedBody
from activator.http1.fields import REPLY_FIELDS, Fields, render_fields
from activator.http1.reader import MessageError
from activator.http1.request import Request
from activator.request import Refusal

CLOSE_FIELD = b"Connection: close\r\n"
KEEP_ALIVE_FIELD = b"Connection: keep-alive\r\n"
_KEEP_ALIVE_LINE = b"\r\n" + KEEP_ALIVE_FIELD


class Reply:
    """`head` lacks its last lines, which depend on whether the client's connection will stay open."""

    __slots__ = ("body", "chunked", "ends_by_close", "head", "reusable", "status", "unframed")

    def __init__(self, raw: bytes, request: Request, trailer_limit: int) -> None:
        """Raises MessageError."""
        parser = httptools.HttpResponseParser(None)
        fields = Fields(parser, raw, REPLY_FIELDS)
        status = self.status = parser.get_status_code()
        if status < 100 or not raw.startswith(b"HTTP/1.") or 0 in fields.first_line:
            raise MessageError(502, "not an HTTP/1 status line")
        options = fields.apply_connection()
        length, pod_chunks = fields.framing()
        if length is not None and status >= 200 and status != 204:
            fields.lines.append(b"Content-Length: %d\r\n" % length)

        # How the pod ends the body, and how the client is told of the end.
        self.ends_by_close = self.chunked = self.unframed = False
        self.body: Body
        if status == 101:
            if not request.upgrade or b"upgrade" not in fields.own:
                raise MessageError(502, "the pod switched to a protocol that was not offered")
            fields.lines.append(b"Connection: Upgrade\r\nUpgrade: %b\r\n" % fields.own[b"upgrade"])
            self.body, self.ends_by_close, self.unframed = Body(), True, True
        elif status < 200 or status in (204, 304) or request.method == b"HEAD":
            self.body = NO_BODY
        elif length is not None:
            self.body = SizedBody(length)
        else:
            self.body = ChunkedBody(trailer_limit) if pod_chunks else Body()
            self.ends_by_close, self.chunked, self.unframed = not pod_chunks, request.http11, not request.http11
            if self.chunked:
                fields.lines.append(CHUNKED_FIELD)

        persistent = b"close" not in options and (raw.startswith(b"HTTP/1.1") or b"keep-alive" in options)
        self.reusable = persistent and not self.ends_by_close
        self.head = b"HTTP/1.1%b\r\n%b" % (fields.first_line[8:], b"".join(fields.lines))


def whole_reply(data: bytes, head_limit: int) -> tuple[int, bytes] | None:
    """The status and the bytes to pass on, if `data` is exactly one HTTP/1.1 reply that needs no rewriting."""
    end = data.find(b"\r\n\r\n", 0, head_limit) + 4
    head = data[:end]
    own = REPLY_FIELDS.findall(head)
    if len(own) == 2 and (at := head.find(_KEEP_ALIVE_LINE)) >= 0:
        # nginx and many other servers send this field, which says nothing in HTTP/1.1.
        own.remove((b"Connection", b"keep-alive"))
        passed = data[:at] + data[at + len(KEEP_ALIVE_FIELD) :]
    else:
        passed = data
    if len(own) != 1 or own[0][0].lower() != b"content-length" or own[0][1] != b"%d" % (len(data) - end):
        return None
    if head[:9] != b"HTTP/1.1 " or 0 in head:
        return None
    parser = httptools.HttpResponseParser(None)
    try:
        parser.feed_data(head)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return None
    status = parser.get_status_code()
    return (status, passed) if status >= 200 and status not in (204, 304) else None


def head_ending(request: Request | None, *, keep_alive: bool) -> bytes:
    if request is None or not keep_alive:
        return CLOSE_FIELD + b"\r\n"
    return b"\r\n" if request.http11 else KEEP_ALIVE_FIELD + b"\r\n"


def render_refusal(refusal: Refusal, request: Request | None = None, *, keep_alive: bool = False) -> bytes:
    text = refusal.reason.encode()
    status = b"HTTP/1.1 %d %b\r\n" % (refusal.status, HTTPStatus(refusal.status).phrase.encode())
    fields = render_fields((*refusal.all_fields, (b"Content-Length", b"%d" % len(text))))
    body = b"" if request and request.method == b"HEAD" else text
    return status + fields + head_ending(request, keep_alive=keep_alive) + body
