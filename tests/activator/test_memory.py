"""The memory allowance: what is counted, who loses when it runs out, and that a bystander does not."""

import asyncio
import socket
import struct
from contextlib import suppress
from time import monotonic

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from activator.limits import KIB, MIB, Limits, memory_allowance
from activator.memory import sockets
from activator.memory.limiter import MemoryLimiter, State, Usage
from activator.metrics import Metrics
from activator.request import NO_MEMORY
from autoscaler.kube.resources import Key
from tests.activator.frames import asked, client_of, pod_of
from tests.activator.rig import LOOPBACK, OK, autoscaler, request, until

OTHER = Key("ns", "other")
FILLER = bytes(8 * MIB)
ENDLESS = "Content-Length: 1000000000"
SWITCHING = b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n"
HTTP2_OPENING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
# A request's pseudo-headers may be left out, because they are missed only at the end of the headers.
FIELDS = (b"\0\1x\x7c" + b"y" * 124) * 125


def frame(kind, payload, stream=1):
    return struct.pack("!IBI", len(payload) << 8 | kind, 0, stream) + payload


class Holder:
    """A consumer of a fixed size."""

    def __init__(self, memory, user, state, kib, arrived_at=0):
        self.held = Usage(user, state, kib * KIB, 0, arrived_at)
        memory.enforce(self, kib * KIB)

    def usage(self):
        return self.held

    def shed(self):
        self.held = None


@pytest.fixture
def memory():
    return MemoryLimiter(Limits(memory_bytes=1000 * KIB))


def test_the_allowance_follows_the_limit():
    assert (memory_allowance(1024 * MIB), memory_allowance(128 * MIB)) == (464 * MIB, 16 * MIB)
    with pytest.raises(ValueError, match=r"is 67108864; set .* at least 128Mi"):
        memory_allowance(64 * MIB)


def test_the_largest_user_loses_what_is_stalled_then_what_waits_then_its_newest(memory):
    bystander = Holder(memory, "small", State.STALLED, 100)
    states = (State.RUNNING, State.WAITING, State.STALLED, State.RUNNING)
    oldest, waiting, stalled, newest = (Holder(memory, "large", each, 200, at) for at, each in enumerate(states))
    for victim in (stalled, waiting, newest):
        assert victim.held
        Holder(memory, "large", State.SHARED, 150 if victim is stalled else 200)
        assert not victim.held
    assert oldest.held
    assert bystander.held


def test_idle_connections_go_before_a_larger_users_requests_and_the_longest_idle_first(memory):
    running = Holder(memory, "large", State.RUNNING, 700)
    idle = [Holder(memory, None, State.IDLE, 20) for _ in range(16)]
    assert [bool(each.held) for each in idle] == [False] * 8 + [True] * 8
    assert running.held


def test_short_of_the_allowance_only_the_largest_are_refused_and_only_the_long_stalled_are_closed(memory):
    bystander, running = Holder(memory, "small", State.STALLED, 100), Holder(memory, "large", State.RUNNING, 500)
    assert not memory.largest_users
    stalled = Holder(memory, "large", State.STALLED, 300)
    memory.sweep(monotonic() - 60)
    assert (memory.largest_users, bool(stalled.held)) == ({"large"}, True)
    memory.sweep(monotonic() + 60)
    assert (memory.largest_users, stalled.held) == ((), None)
    assert bystander.held
    assert running.held


def test_a_small_user_loses_nothing_while_a_large_one_is_slow_to_free_its_memory(memory):
    bystander, large = Holder(memory, "small", State.RUNNING, 10), Holder(memory, "large", State.STALLED, 900)
    large.shed = lambda: None
    Holder(memory, "large", State.STALLED, 100)
    assert memory.shed_counts[State.STALLED] == 2
    assert bystander.held


async def with_bystander(start, **limits):
    rig = await start(**limits)
    rig.show(autoscaler(OTHER))
    await rig.pod(OK, deployment=OTHER)
    return rig


async def bystander_is_served(rig):
    reply = await rig.ask(request(host="other.ns"))
    reply.peer.close()
    return reply.status == 200


async def stall(rig, data):
    """A client that sends and never reads."""
    client = await rig.send(data)
    client.writer.transport.pause_reading()
    return client


DOWNLOAD = f"HTTP/1.1 200 OK\r\n{ENDLESS}\r\n\r\n".encode() + FILLER
LOADS = {
    "unfinished headers": (60, request()[:-2] + b"Cookie: " + b"x" * 60_000, None),
    "stalled downloads": (12, request(), DOWNLOAD),
    "stalled uploads": (12, request("/", ENDLESS, method="PUT") + FILLER, b"HTTP/1.1 100 Continue\r\n\r\n"),
    "stalled tunnels": (12, request("/", "Connection: Upgrade", "Upgrade: x") + FILLER, SWITCHING + FILLER),
    "unfinished reply headers": (60, request(), b"HTTP/1.1 200 OK\r\nX: " + b"x" * 60_000),
    "held uploads": (24, request("/", ENDLESS, method="PUT") + FILLER, None),
    "pipelined requests": (24, request() * 20_000, None),
    "idle HTTP/2 connections": (100, HTTP2_OPENING, None),
    "unfinished CONTINUATION": (30, HTTP2_OPENING + frame(1, FIELDS) + frame(9, FIELDS) * 5, None),
    "unfinished compressed headers": (30, HTTP2_OPENING + frame(1, b"\x90" * 2000), None),
}


@pytest.mark.parametrize("load", LOADS)
async def test_each_kind_of_load_is_cut_to_the_allowance_and_a_bystander_is_served(start, load):
    count, sent, reply = LOADS[load]
    rig = await with_bystander(start, memory_bytes=2 * MIB)
    memory = rig.server.memory
    pod = reply and await rig.pod(reply, head_only=True)
    clients = []
    for _ in range(count):
        clients.append(await stall(rig, sent))
        assert await bystander_is_served(rig)
    await until(lambda: memory.refused or any(memory.shed_counts.values()))
    await until(lambda: memory.used <= memory.allowance)
    for client in clients:
        sockets.reset(client.writer.transport)
    if pod:
        pod.close()
    await until(lambda: rig.server.pool.shed() or not memory.used)


async def test_the_kernel_holds_little_for_a_stalled_download_and_that_is_counted(rig):
    pod = await rig.pod(DOWNLOAD, head_only=True)
    await stall(rig, request())
    await until(lambda: rig.server.memory.used > 512 * KIB)
    (connection,) = rig.server.connections
    assert connection.usage().socket_bytes < 1.5 * MIB
    assert pod.peers[0].writer.transport.get_write_buffer_size()


async def test_a_reply_that_the_client_leaves_unread_is_counted_after_its_half_close(start):
    rig = await start(flush_s=3600)
    pod = await rig.pod()
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * KIB)
        client.connect((LOOPBACK, rig.port))
        client.sendall(request())
        (await pod.next()).peer.send(b"HTTP/1.1 200 OK\r\nContent-Length: 40000\r\n\r\n" + bytes(40_000))
        await until(rig.counts_are_zero)
        client.shutdown(socket.SHUT_WR)
        (connection,) = rig.server.connections
        await until(lambda: connection._saw_eof)
        assert connection.usage().socket_bytes > 20_000
        client.setblocking(False)
        received = b""
        while part := await asyncio.get_running_loop().sock_recv(client, MIB):
            received += part
        assert received.endswith(bytes(40_000))
        await until(lambda: not rig.server.connections)


async def test_the_largest_users_new_requests_are_refused_at_once_and_its_older_ones_keep_their_turn(start):
    rig = await with_bystander(start, memory_bytes=MIB)
    held = []
    while not rig.server.memory.refused:
        held.append(await rig.send(request("/", "Cookie: " + "x" * 10_000)))
        await until(lambda: rig.server.requests == len(held))
    refusal = await held.pop().message()
    assert (refusal.status, refusal.body.decode(), refusal["retry-after"]) == (503, NO_MEMORY.reason, ["1"])
    assert await bystander_is_served(rig)
    samples = {each.name: each.value for metric in Metrics(rig.activator).collect() for each in metric.samples}
    assert samples["podtide_activator_memory_refusals_total"] == 1
    assert 0.8 * MIB < samples["podtide_activator_memory_used_bytes"] < samples["podtide_activator_memory_budget_bytes"]
    rig.show(autoscaler(container_concurrency=1))
    await rig.pod(OK)
    assert {(await client.message()).status for client in held} == {200}


async def test_stalled_streams_are_shed_without_the_connection_that_a_bystander_shares(start):
    rig = await start(memory_bytes=2 * MIB)
    rig.use_knative()
    rig.show(autoscaler(OTHER, from_knative=True))
    pods, others, client = await pod_of(rig), await pod_of(rig, {"deployment": OTHER}), await client_of(rig)
    client.gives_credit = False
    streams = [client.request() for _ in range(50)]
    bystander = client.request("/", ("knative-serving-namespace", "ns"), ("knative-serving-revision", "other"))
    pod, other = await asked(pods, stream=streams[-1]), await asked(others)

    async def flood(stream):
        with suppress(Exception):
            await pod.reply(stream, bytes(130_000), end=False)

    floods = [asyncio.create_task(flood(stream)) for stream in streams]
    await until(lambda: any(client.seen[stream].reset for stream in streams))
    await other.reply(1, b"ok")
    assert ((await client.whole(bystander)).body, client.goaway) == (b"ok", None)
    for task in floods:
        task.cancel()


@pytest.mark.parametrize("ending", ["reply", "close"])
async def test_a_request_that_keeps_its_slot_after_its_client_left_is_counted_until_it_ends(rig, ending):
    rig.show(autoscaler(container_concurrency=1))
    pod, client = await rig.pod(), await rig.send(request("/", "Cookie: " + "x" * 50_000))
    peer = (await pod.next()).peer
    client.close()
    await until(lambda: not rig.server.connections)
    rig.server.memory.sweep(monotonic())
    assert rig.server.memory.used > 50_000
    peer.send(OK) if ending == "reply" else peer.close()
    await until(lambda: rig.server.memory.used <= sockets.SOCKET_BYTES)


async def test_idle_connections_to_pods_are_counted_and_closed(start):
    rig = await start(memory_bytes=MIB, pod_idle_s=3600)
    pod, clients = await rig.pod(), [await rig.send(request("/", "Connection: close")) for _ in range(40)]
    for message in [await pod.next() for _ in clients]:
        message.peer.send(OK)
    for client in clients:
        await client.message()
        client.close()
    await until(lambda: rig.server.memory.used == 40 * 6 * KIB)
    for _ in range(20):
        await rig.send(request()[:-2] + b"Cookie: " + b"x" * 50_000)
    await until(lambda: all(peer.writer.is_closing() for peer in pod.peers))


@pytest.mark.parametrize("sent", [b"", b"GET / HT", HTTP2_OPENING])
async def test_at_the_limit_on_connections_an_idle_one_makes_room(start, sent):
    rig = await with_bystander(start, connections=3)
    held = await rig.hold(request())
    for _ in range(2):
        await rig.send(sent)
    await until(lambda: len(rig.server.connections) == 3)
    assert await bystander_is_served(rig)
    await rig.pod(OK)
    assert (await held.message()).status == 200


async def test_at_the_limit_on_connections_one_whose_reply_is_still_on_its_way_is_kept(start):
    rig = await with_bystander(start, connections=2, stalled_s=3600)
    await rig.pod(b"HTTP/1.1 200 OK\r\nContent-Length: 40000\r\n\r\n" + bytes(40_000))
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * KIB)
        client.connect((LOOPBACK, rig.port))
        client.setblocking(False)
        client.sendall(request())
        received = await asyncio.get_running_loop().sock_recv(client, 1)
        await until(rig.counts_are_zero)
        await rig.send(b"")
        await until(lambda: len(rig.server.connections) == 2)
        assert await bystander_is_served(rig)
        while not received.endswith(bytes(40_000)):
            part = await asyncio.get_running_loop().sock_recv(client, MIB)
            assert part
            received += part


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (frame(0, bytes(MIB))[:40_000], ErrorCodes.FRAME_SIZE_ERROR),
        (frame(1, FIELDS) + frame(9, FIELDS) * 8, ErrorCodes.ENHANCE_YOUR_CALM),
    ],
    ids=["long frame", "long headers"],
)
async def test_http2_that_is_too_long_is_refused_before_its_end(rig, sent, code):
    client = await client_of(rig)
    await until(lambda: client.framer.remote_settings.max_concurrent_streams == 250)
    client.writer.write(sent)
    await until(lambda: client.goaway == code)


async def test_a_peers_settings_cannot_enlarge_what_is_kept_for_it(rig):
    rig.use_knative()
    client = await client_of(rig)
    client.do("update_settings", {SettingCodes.HEADER_TABLE_SIZE: 2**30, **dict.fromkeys(range(100, 250), 1)})
    assert (await client.whole(client.request("/", ("k-kubelet-probe", "1")))).fields[":status"] == "200"
    # The decoder takes the size that the activator's encoder announces.
    assert client.framer.decoder.header_table_size == 4096
