"""A reply that is passed on unchanged is one that rewriting would not have changed."""

import random

from activator.http1.reader import ReplyReader
from activator.http1.reply import Reply, whole_reply
from activator.http1.request import Request

STATUSES = [b"HTTP/1.1 200 OK", b"HTTP/1.1 503 ", b"HTTP/1.1 204 No", b"HTTP/1.1 101 Go", b"HTTP/1.0 200 OK"]
NAMES = [b"content-LENGTH", b"Connection", b"Transfer-Encoding", b"Keep-Alive", b"Date", b"X_y", b"a b", b"", b"Te-"]
VALUES = [
    b"0",
    b"2",
    b"002",
    b"2, 2",
    b"+2",
    b"",
    b"close",
    b"keep-alive",
    b"chunked",
    b"\xe9",
    b"a\nb",
    b"a\n",
    b"a\r\n b",
]


def generated_reply(seed):
    rng = random.Random(seed)
    fields = [(b"Content-Length", b"2"), *((rng.choice(NAMES), rng.choice(VALUES)) for _ in range(rng.randrange(3)))]
    rng.shuffle(fields)
    lines = [b"%b:%b%b" % (name, rng.choice((b" ", b"", b"\t ")), value) for name, value in fields]
    reply = bytearray(b"\r\n".join([rng.choice(STATUSES), *lines, b"", rng.choice((b"ok", b"ok", b"o", b"ok!"))]))
    if seed % 2:
        reply[rng.randrange(len(reply))] = rng.choice((0, 10, 13, rng.randrange(256)))
    # Some lines end in LF or CR alone, which could hide a field from one reader and not from the next.
    return bytes(reply).replace(b"\r\n", rng.choice((b"\n", b"\r")), seed % 5 == 0)


def lines_of(head):
    return sorted(line.lower().translate(None, b" \t") for line in head.split(b"\r\n") if line)


def test_a_reply_passes_unchanged_only_if_rewriting_gives_the_same():
    request, passed = Request(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", b"peer", 1000), 0
    for data in map(generated_reply, range(60_000)):
        if found := whole_reply(data, 1000):
            status, whole = found
            passed += 1
            head, _, body = whole.partition(b"\r\n\r\n")
            reader = ReplyReader()
            reader.buffer += data
            reply = Reply(reader.take_head(1000), request, 1000)
            assert (reply.status, reply.reusable, lines_of(reply.head)) == (status, True, lines_of(head)), data
            assert (reply.body.read(reader), reply.body.done) == (body, True), data
    assert passed > 2000


def test_keep_alive_is_dropped_from_the_head_and_never_from_the_body():
    line = b"\r\nConnection: keep-alive"
    head, body = b"HTTP/1.1 200 OK\r\nContent-Length: 26", b"\r\n\r\n%b\r\n" % line
    assert whole_reply(head + line + body, 1000) == whole_reply(head + body, 1000) == (200, head + body)
