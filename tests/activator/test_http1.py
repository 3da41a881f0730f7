"""What passes through the proxy, byte for byte, and what it refuses."""

import asyncio

import pytest

from autoscaler.kube.pods import QUEUE_PROXY_HTTP1_PORT
from tests.activator.rig import LOOPBACK, OK, Pod, pod_record, request, until

CHUNKED = "Transfer-Encoding: chunked"
CHUNKED_OK = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
UPGRADE = ("Connection: Upgrade", "Upgrade: echo")
SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n"


async def test_both_connections_are_kept_alive(rig):
    pod, client = await rig.pod(OK), await rig.send()
    for body in (b"", b"payload", b""):
        assert (await client.send(request(method="POST", body=body)).message()).body == b"ok"
    assert [each.body for each in pod.requests] == [b"", b"payload", b""]
    assert len(pod.peers) == 1


async def test_only_end_to_end_headers_pass(rig):
    pod = await rig.pod(
        b"HTTP/1.1 201 Made it\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nConnection: x-hop\r\nX-Hop: 1\r\n"
        b"Keep-Alive: timeout=5\r\nContent-Length: 0\r\n\r\n"
    )
    passing = ("X-Twice: 1", "X-Empty:", "X-Twice: 2", "Knative-Serving-Tag: blue")
    stripped = (
        "Connection: X-Hop, Content-Length, Host", "X-Hop: 1", "Keep-Alive: 5", "Proxy-Authorization: x", "Upgrade: y",
        "Knative-Serving-Namespace: ns", "Knative-Serving-Revision: app", "K-Proxy-Request: activator",
        "K-Network-Hash: 1", "K-Original-Host: other",
    )  # fmt: skip
    rewritten = ("TE: gzip, trailers", "X-Forwarded-For: 192.0.2.1")
    client = await rig.send(request("/a?b=c", *passing, *stripped, *rewritten, host="shop.example", body=b"x"))
    head = b"HTTP/1.1 201 Made it\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nContent-Length: 0\r\n\r\n"
    assert await client.head() == head
    assert pod.paths == ["/a?b=c"]
    assert pod.requests[0].fields == [
        ("x-twice", "1"),
        ("x-empty", ""),
        ("x-twice", "2"),
        ("knative-serving-tag", "blue"),
        ("content-length", "1"),
        ("te", "trailers"),
        ("x-forwarded-for", f"192.0.2.1, {LOOPBACK}"),
        ("host", "shop.example"),
    ]


@pytest.mark.parametrize(("fields", "original"), [((), "app.ns"), (("K-Original-Host: first",), "first")])
async def test_a_queue_proxy_gets_knatives_headers(rig, fields, original):
    # The queue-proxy's port is fixed, so the pod takes an address that nothing else uses.
    rig.use_knative()
    ip = f"127.77.{rig.port >> 8}.{rig.port & 255}"
    pod = Pod(rig.reserve_port((ip, QUEUE_PROXY_HTTP1_PORT)), pod_record(1, ip=ip, has_queue_proxy=True), OK, False)
    await pod.listen()
    rig.stack.callback(pod.close)
    rig.show(pod.record)
    await rig.ask(request("/", "K-Proxy-Request: forged", *fields))
    seen = pod.requests[0]
    assert seen["host"] == [f"{ip}:8012"]
    assert (seen["k-original-host"], seen["k-proxy-request"]) == ([original], ["activator"])


@pytest.mark.parametrize(("url", "path"), [("http://app.ns/a?b", "/a?b"), ("HTTP://app.ns:80", "/")])
async def test_an_absolute_url_outranks_the_host(rig, url, path):
    pod = await rig.pod(OK)
    assert (await rig.ask(request(url, host="other"))).status == 200
    assert pod.paths == [path]


async def test_trailers_pass_both_ways_without_internal_fields(rig):
    pod = await rig.pod(CHUNKED_OK + b"2;x=y\r\nok\r\n0\r\nGrpc-Status: 0\r\n\r\n")
    body = b"3\r\nabc\r\n0\r\nSum: 7\r\nK-Proxy-Request: activator\r\n\r\n"
    reply = await rig.ask(request("/", CHUNKED, method="POST") + body)
    seen = pod.requests[0]
    assert (seen.body, seen["sum"], seen["k-proxy-request"]) == (b"abc", ["7"], [])
    assert (reply.body, reply["grpc-status"]) == (b"ok", ["0"])


@pytest.mark.parametrize(
    ("method", "head"),
    [
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n"),
        ("HEAD", b"HTTP/1.1 200 OK\r\n\r\n"),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n"),
        ("GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 50\r\n\r\n"),
    ],
)
async def test_replies_without_a_body_end_at_the_head(rig, method, head):
    pod, client = await rig.pod(head), await rig.send(request(method=method) * 2)
    assert [await client.head(), await client.head()] == [head, head]
    assert len(pod.peers) == 1


async def test_a_reply_ended_by_close_is_chunked_for_the_client(rig):
    pod, client = await rig.pod(), await rig.send()
    for _ in range(2):
        client.send(request())
        (await pod.next()).peer.send(b"HTTP/1.0 200 OK\r\n\r\nall of it").writer.close()
        assert (await client.message()).body == b"all of it"


@pytest.mark.parametrize("reply", [CHUNKED_OK + b"2\r\nok\r\n0\r\nA: b\r\n\r\n", b"HTTP/1.1 100 Continue\r\n\r\n" + OK])
async def test_http10_gets_no_chunks_or_interim_replies(rig, reply):
    await rig.pod(reply)
    client = await rig.send(b"GET / HTTP/1.0\r\nKnative-Serving-Namespace: ns\r\nKnative-Serving-Revision: app\r\n\r\n")
    received = await client.rest()
    assert received.startswith(b"HTTP/1.1 200 OK\r\n")
    assert received.endswith(b"Connection: close\r\n\r\nok")


async def test_http10_may_ask_for_keep_alive(rig):
    await rig.pod(OK)
    client = await rig.send(b"GET / HTTP/1.0\r\nHost: app\r\nConnection: Keep-Alive\r\n\r\n" * 2)
    assert [(await client.message())["connection"] for _ in range(2)] == [["keep-alive"]] * 2


async def test_the_pod_decides_whether_a_client_may_continue(rig):
    pod = await rig.pod(head_only=True)
    client = await rig.send(request("/", "Expect: 100-continue", "Content-Length: 4", method="PUT"))
    seen = await pod.next()
    assert seen["expect"] == ["100-continue"]
    seen.peer.send(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert (await client.message()).status == 100
    client.send(b"data")
    assert await seen.peer.reader.readexactly(4) == b"data"
    seen.peer.send(OK)
    assert (await client.message())["connection"] == []


@pytest.mark.parametrize("pod_closes", [False, True])
async def test_an_early_reply_reaches_a_client_that_is_still_sending(rig, pod_closes):
    pod = await rig.pod(head_only=True)
    client = await rig.send(request(method="PUT", body=bytes(2**24)))
    peer = (await pod.next()).peer.send(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
    if pod_closes:
        peer.writer.close()
    await client.writer.drain()
    reply = await client.message()
    assert (reply.status, reply["connection"]) == (413, ["close"])


async def test_an_early_reply_is_read_even_after_a_write_to_the_pod_has_failed(rig):
    pod = await rig.pod(head_only=True)
    client = await rig.send(request("/", "Content-Length: 9999", method="PUT"))
    peer = (await pod.next()).peer
    (connection,) = rig.server.connections
    # Fixes the order of a race: the activator writes before it reads what the pod sent.
    connection.pause_writing()
    peer.send(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").writer.close()
    await peer.writer.wait_closed()
    reply = asyncio.create_task(client.message())
    await until(lambda: client.send(b"x") and reply.done())
    assert reply.result().status == 413


async def test_a_tunnel_carries_early_bytes_and_a_half_close(rig):
    client = await rig.hold(request("/", *UPGRADE) + b"early")
    pod = await rig.pod(head_only=True)
    peer = (await pod.next()).peer.send(SWITCHING + b"hello")
    assert await client.head() == SWITCHING
    client.send(b" and late").writer.write_eof()
    assert await peer.rest() == b"early and late"
    assert not rig.counts_are_zero()
    peer.send(b" and goodbye").writer.close()
    assert await client.rest() == b"hello and goodbye"


async def test_a_declined_upgrade_opens_no_tunnel(rig):
    pod = await rig.pod(OK)
    client = await rig.send(request("/", *UPGRADE) + request("/second", "K-Proxy-Request: x"))
    assert [(await client.message()).status for _ in range(2)] == [200, 200]
    assert pod.requests[1]["k-proxy-request"] == []


@pytest.mark.parametrize("body", [b"", b"data"])
async def test_an_offer_of_h2c_is_ignored(rig, body):
    pod = await rig.pod(OK)
    await rig.ask(request("/", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: x", body=body))
    assert (pod.requests[0].body, pod.requests[0]["upgrade"], pod.requests[0]["http2-settings"]) == (body, [], [])


@pytest.mark.parametrize(
    ("data", "status"),
    [
        pytest.param(request("/", CHUNKED, "Content-Length: 5"), 400, id="both framings"),
        pytest.param(request("/", "Content-Length: 1", "Content-Length: 2"), 400, id="two lengths"),
        pytest.param(request("/", "Content-Length: +1"), 400, id="signed length"),
        pytest.param(request("/", "Content-Length : 1"), 400, id="space before the colon"),
        pytest.param(request("/", "Transfer-Encoding: gzip, chunked"), 501, id="other coding"),
        pytest.param(request("/", "X: a", " folded"), 400, id="folded line"),
        pytest.param(request("/", "X: a\nY: b"), 400, id="bare LF in a header"),
        pytest.param(request("/", "Host: other"), 400, id="two hosts"),
        pytest.param(b"GET / HTTP/1.1\r\n\r\n", 400, id="no host"),
        pytest.param(b"GET / HTTP/1.1\nHost: app\n\n", 400, id="LF line ends"),
        pytest.param(b"PUT / HTTP/1.0\r\nHost: app\r\nTransfer-Encoding: chunked\r\n\r\n", 400, id="chunked 1.0"),
        pytest.param(request("/", CHUNKED) + b"0x2\r\nok\r\n0\r\n\r\n", 400, id="bad chunk size"),
        pytest.param(request("/", CHUNKED) + b"2\nok\r\n0\r\n\r\n", 400, id="bare LF after a chunk size"),
        pytest.param(request("/", CHUNKED) + b"1\r\nok\r\n0\r\n\r\n", 400, id="overlong chunk"),
        pytest.param(request("app.ns:80", method="CONNECT"), 501, id="connect"),
        pytest.param(b"GET / HTTP/2.0\r\nHost: app\r\n\r\n", 505, id="other version"),
        pytest.param(request("/", "X: " + "x" * 2**16), 431, id="huge head"),
    ],
)
async def test_a_bad_request_is_refused_and_ends_the_connection(rig, data, status):
    pod = await rig.pod(OK)
    client = await rig.send(data + request("/smuggled"))
    assert (await client.message()).status == status
    assert await client.rest() == b""
    assert pod.requests == []


async def test_a_head_with_bare_line_feeds_is_refused_without_waiting_for_more(rig):
    reply = await rig.ask(b"GET / HTTP/1.1\nHost: app\n\n")
    assert (reply.status, reply.body) == (400, b"lines must end in CR LF")


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param(b"SSH-2.0\r\n\r\n", id="not HTTP"),
        pytest.param(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", id="both framings"),
        pytest.param(b"HTTP/1.1 200 OK\r\nX: " + b"x" * 2**16, id="huge head"),
        pytest.param(b"HTTP/1.1 200 OK\nX: a\rContent-Length: 0\n\n", id="bare CR"),
        pytest.param(CHUNKED_OK + b"zz\r\n", id="bad chunk"),
        pytest.param(SWITCHING, id="upgrade that was not offered"),
    ],
)
async def test_a_bad_reply_is_a_502(rig, reply):
    await rig.pod(reply)
    assert (await rig.ask(request())).status == 502


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 200 OK\nX: 1\nContent-Length: 6\n\na\r\n\r\nb",
        b"HTTP/1.1 200 OK\r\nX: 1\nContent-Length: 6\r\n\na\r\n\r\nb",
        b"\nHTTP/1.0 200\nX: 1\n\r\na\r\n\r\nb",
        b"HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n6\na\r\n\r\nb\n0\nX: 1\n\n",
    ],
)
async def test_a_replys_lines_may_end_in_a_bare_line_feed(rig, reply):
    pod, client = await rig.pod(), await rig.send(request())
    (await pod.next()).peer.send(reply).writer.close()
    relayed = await client.message()
    assert (relayed.status, relayed["x"], relayed.body) == (200, ["1"], b"a\r\n\r\nb")


async def test_excess_bytes_from_a_pod_never_reach_the_next_request(rig):
    await rig.pod(OK + b"HTTP/1.1 500 Extra\r\nContent-Length: 0\r\n\r\n")
    client = await rig.send(request() * 2)
    assert [(await client.message()).status for _ in range(2)] == [200, 200]


async def test_a_cut_reply_does_not_look_whole(rig):
    pod, client = await rig.pod(), await rig.send(request())
    (await pod.next()).peer.send(CHUNKED_OK + b"4\r\nhalf\r\n").writer.close()
    assert (await client.rest()).endswith(b"\r\n\r\n4\r\nhalf\r\n")

    client = await rig.send(b"GET / HTTP/1.0\r\nHost: app\r\n\r\n")
    peer = (await pod.next()).peer.send(CHUNKED_OK + b"4\r\nhalf\r\n")
    await client.head()
    peer.close()
    with pytest.raises(ConnectionResetError):
        await client.rest()


@pytest.mark.parametrize("upload", [True, False])
async def test_a_slow_reader_stops_the_writer(rig, upload):
    size = 2**26
    pod = await rig.pod(head_only=True)
    client = await rig.send(request("/", f"Content-Length: {size if upload else 0}", method="PUT"))
    peer = (await pod.next()).peer
    if not upload:
        peer.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
        await client.head()
    source, sink = (client, peer) if upload else (peer, client)
    unsent = source.send(bytes(size)).writer.transport.get_write_buffer_size
    previous = None
    while previous != (previous := unsent()):
        await asyncio.sleep(0.05)
    assert unsent() > size / 2
    received = 0
    while received < size:
        received += len(await sink.reader.read(2**20))
    assert received == size


async def test_slow_headers_get_a_408_but_an_idle_connection_stays(start):
    rig = await start(head_timeout_s=0.1)
    await rig.pod(OK)
    idle = await rig.send(request())
    await idle.message()
    silent, slow = await rig.send(), await rig.send(b"GET / HTTP/1.1\r\nX: ")
    answer = asyncio.create_task(slow.message())
    await until(lambda: slow.send(b"x") and answer.done())
    assert answer.result().status == 408
    assert await silent.rest() == b""
    assert (await idle.send(request()).message()).status == 200


async def test_idle_and_lingering_connections_are_closed_in_the_end(start):
    rig = await start(client_idle_s=0.05, linger_s=0.05, pod_idle_s=0.05)
    pod = await rig.pod(OK)
    await rig.ask(request())
    await rig.ask(request("/", "Connection: close"))
    await until(lambda: not rig.server.connections and all(peer.writer.is_closing() for peer in pod.peers))


async def test_connections_are_bounded(start):
    rig = await start(connections=1)
    await rig.hold(request())
    assert (await rig.ask(request())).status == 503


@pytest.mark.parametrize(
    "field", [b"A: b\r\n Transfer-Encoding: chunked", b"A: b\nContent-Length: 1", b"A: b\rC: d", b"Content-Length : 1"]
)
async def test_no_field_can_hide_in_another(rig, field):
    assert (await rig.ask(b"GET / HTTP/1.1\r\nHost: app.ns\r\n%b\r\n\r\n" % field)).status == 400


async def test_a_stray_line_feed_before_a_request_is_refused(rig):
    assert (await rig.ask(b"\n\r\n" + request())).status == 400
