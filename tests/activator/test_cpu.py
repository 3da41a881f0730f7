"""Sharing the core: who gets the next turn, how much one turn may do, and that waiting loses and reorders nothing."""

import asyncio
import socket
import struct
from collections import Counter

import pytest

from activator.cpu import protocol, scheduler
from activator.cpu.protocol import FairProtocol
from activator.cpu.scheduler import Lane, Scheduler
from activator.framer import Framer
from activator.http1.bodies import ChunkedBody
from activator.http1.exchange import Exchange
from activator.http1.reader import ReplyReader
from activator.http2.stream import Stream
from activator.limits import KIB, MIB, Limits
from activator.memory import sockets
from activator.metrics import Metrics
from autoscaler.kube.resources import Key
from benchmarks.activator_memory import UNKNOWN_FRAME, cancelled_requests, frame, http2, unfinished_continuation
from tests.activator import test_properties
from tests.activator.frames import asked, client_of, pod_of
from tests.activator.rig import APP, LOOPBACK, OK, autoscaler, request, until
from tests.activator.test_tls import secure

QUIET = Key("ns", "quiet")
MS = 0.001
CHUNKED = "Transfer-Encoding: chunked"
TINY_CHUNKS = b"1\r\nx\r\n" * 5000


class Clock:
    """The scheduler's time, which passes only in turns."""

    def __init__(self, monkeypatch):
        self.now, self.turns, self._monkeypatch = 0.0, [], monkeypatch
        for name in ("monotonic", "thread_time"):
            monkeypatch.setattr(scheduler, name, lambda: self.now)

    def spend(self, who, seconds):
        self.now += seconds
        self.turns.append(who)

    def stop_turns(self):
        self._monkeypatch.setattr(scheduler, "TURNS_S", 0)

    def start_turns(self):
        self.turns.clear()
        self._monkeypatch.setattr(scheduler, "TURNS_S", 2 * MS)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def busy(clock, monkeypatch):
    """The core is short: every read waits for its turn, and each turn takes a millisecond."""
    take_turn = FairProtocol.take_turn

    def timed(connection):
        clock.spend(connection, MS)
        take_turn(connection)

    monkeypatch.setattr(FairProtocol, "take_turn", timed)
    monkeypatch.setattr(Scheduler, "renew", lambda _: False)
    monkeypatch.setattr(protocol, "monotonic", lambda: float("inf"))
    return clock


class Worker:
    def __init__(self, cpu, clock, user, *, turns, cost_s=MS, lane=Lane.UNFINISHED):
        self.cpu, self.clock, self.user, self.left, self.cost_s = cpu, clock, user, turns, cost_s
        cpu.wait(self, user, lane)

    def take_turn(self):
        self.clock.spend(self, self.cost_s)
        self.left -= 1
        if self.left:
            self.cpu.wait(self, self.user, Lane.UNFINISHED)


async def iterate(times):
    for _ in range(times):
        await asyncio.sleep(0)


async def test_users_get_equal_time_however_many_connections_they_have_and_whatever_a_turn_costs(clock):
    cpu = Scheduler(Limits())
    for _ in range(100):
        Worker(cpu, clock, "many", turns=10)
    Worker(cpu, clock, "costly", turns=100, cost_s=10 * MS)
    Worker(cpu, clock, "cheap", turns=4000, cost_s=MS / 4)
    await until(lambda: not cpu.waiting)
    spent = Counter()
    for each in clock.turns[:1000]:
        spent[each.user] += each.cost_s
    assert len(spent) == 3
    assert max(spent.values()) - min(spent.values()) <= 11 * MS


async def test_a_lone_user_gets_turns_in_every_iteration_of_the_loop(clock):
    worker = Worker(Scheduler(Limits()), clock, "alone", turns=100, cost_s=3 * MS)
    await iterate(100)
    assert not worker.left


@pytest.mark.parametrize(("user", "lane"), [("other", Lane.UNFINISHED), ("heavy", Lane.NEW_READ)])
async def test_a_newcomer_goes_next_and_has_earned_nothing_by_being_idle(clock, user, lane):
    cpu = Scheduler(Limits())
    for _ in range(10):
        Worker(cpu, clock, "heavy", turns=50)
    await iterate(50)
    clock.turns.clear()
    newcomers = [Worker(cpu, clock, user, turns=1, lane=lane) for _ in range(20)]
    await until(lambda: not cpu.waiting)
    assert clock.turns[0] is newcomers[0]
    assert 9 <= sum(each in newcomers for each in clock.turns[:20]) <= 11


async def test_reads_are_free_until_one_iteration_runs_long(clock):
    cpu = Scheduler(Limits(free_reading_s=5 * MS))
    assert (cpu.renew(), cpu.free_until) == (True, 5 * MS)
    clock.now = 6 * MS
    assert not cpu.renew()
    await iterate(1)
    assert cpu.renew()
    Worker(cpu, clock, "any", turns=10)
    cpu.accepted()
    await iterate(2)
    assert (cpu.renew(), cpu.free_until) == (False, 0)
    await until(lambda: not cpu.waiting)
    assert cpu.renew()


async def test_a_pause_of_the_process_does_not_end_free_reading(clock, monkeypatch):
    cpu = Scheduler(Limits(free_reading_s=5 * MS))
    assert cpu.renew()
    monkeypatch.setattr(scheduler, "monotonic", lambda: clock.now + 1)
    clock.now = 2 * MS
    assert (cpu.renew(), cpu.free_until) == (True, pytest.approx(1 + 5 * MS))
    clock.now = 6 * MS
    assert not cpu.renew()


async def test_while_connections_arrive_accepting_and_turns_each_get_half(clock):
    cpu = Scheduler(Limits())
    worker = Worker(cpu, clock, "heavy", turns=100, cost_s=10 * MS)
    for _ in range(100):
        cpu.accepted()
        clock.now += MS
        await iterate(1)
    assert 9 <= 100 - worker.left <= 11
    await until(lambda: not cpu.waiting)


async def test_the_log_names_who_had_most_of_a_busy_core(clock, caplog):
    cpu = Scheduler(Limits())
    Worker(cpu, clock, "ns/heavy", turns=12, cost_s=1)
    Worker(cpu, clock, "ns/light", turns=12)
    await until(lambda: not cpu.waiting)
    (line,) = caplog.messages
    assert line.endswith("went to ns/heavy")


async def all_waiting(rig, busy, sent, port, count):
    busy.stop_turns()
    before = rig.server.cpu.waiting
    peers = [await rig.send(sent, port) for _ in range(count)]
    await until(lambda: rig.server.cpu.waiting == before + count)
    return peers


@pytest.mark.parametrize(
    "flood",
    [
        pytest.param(unfinished_continuation()[:40_000], id="tiny HTTP/2 header fields"),
        pytest.param(request("/", *["TE:a"] * 5000), id="tiny HTTP/1 header fields"),
        pytest.param(http2(0, "") + frame(UNKNOWN_FRAME) * 4000, id="tiny frames"),
        pytest.param(cancelled_requests(300, 0), id="resets"),
        pytest.param(request(), id="a request on each of many connections"),
    ],
)
async def test_a_quiet_revision_does_not_wait_for_a_flood_from_the_same_address(rig, busy, flood):
    rig.show(autoscaler(QUIET))
    port = await rig.port_of(QUIET)
    await all_waiting(rig, busy, flood, await rig.port_of(APP), 20)
    await all_waiting(rig, busy, request(host="quiet.ns"), port, 1)
    busy.start_turns()
    await until(lambda: QUIET in rig.router.revisions and rig.router.revisions[QUIET].waiting)
    # The flood's revision has three queues, and each may get one turn first.
    assert QUIET in [each.first_user for each in busy.turns[:4]]


async def test_on_a_shared_port_a_short_request_passes_long_ones_from_the_same_address(rig, busy):
    rig.use_knative()
    await all_waiting(rig, busy, request("/", *["TE:a"] * 5000, host="other"), rig.port, 10)
    await all_waiting(rig, busy, request(), rig.port, 1)
    busy.start_turns()
    # A head of 30 kB takes 30 turns.
    await until(lambda: len(busy.turns) >= 10 * 29 and APP in rig.router.revisions)
    assert APP in [each.user for each in busy.turns[:2]]


async def test_on_a_shared_port_a_connection_belongs_to_its_address_and_then_to_its_revision(rig, busy):
    rig.use_knative()
    await rig.pod(OK)
    (client,) = await all_waiting(rig, busy, request(), rig.port, 1)
    (connection,) = rig.server.connections
    assert connection.queue.user == LOOPBACK
    busy.start_turns()
    await client.message()
    busy.stop_turns()
    client.send(request())
    assert (await until(lambda: connection.queue)).user == APP
    busy.start_turns()
    assert (await client.message()).status == 200


def calls_by_turn(monkeypatch, owner, method):
    """Return a list that will hold the number of calls of a method in each turn or read."""
    counts = [0]

    def spy(owner, name, note):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: (note(), original(*args))[1])

    spy(owner, method, lambda: counts.append(counts.pop() + 1))
    for name in ("take_turn", "data_received"):
        spy(FairProtocol, name, lambda: counts.append(0))
    return counts


async def test_tiny_chunks_pass_whole_both_ways_a_few_hundred_at_a_time(rig, monkeypatch):
    counts = calls_by_turn(monkeypatch, ChunkedBody, "_data")
    body = TINY_CHUNKS + b"0\r\n\r\n"
    client = await rig.hold(request("/", CHUNKED, method="POST") + body)
    pod = await rig.pod(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (CHUNKED.encode(), body))
    assert (await client.message()).body == pod.requests[0].body == b"x" * 5000
    assert sum(counts) == 10_000
    assert max(counts) <= 2 * 256


async def test_each_pipelined_request_takes_a_turn_and_all_are_answered_before_a_half_close(rig, monkeypatch):
    counts = calls_by_turn(monkeypatch, Exchange, "answer")
    client = await rig.send(request("/", "User-Agent: kube-probe/1") * 300, rig.shared_port)
    client.writer.write_eof()
    assert (await client.rest()).count(b"HTTP/1.1 ") == 300
    assert max(counts) == 1


async def test_a_pods_interim_replies_pass_a_few_at_a_time(rig, monkeypatch):
    counts = calls_by_turn(monkeypatch, ReplyReader, "take_head")
    await rig.pod(b"HTTP/1.1 103 Early Hints\r\n\r\n" * 200 + OK)
    client = await rig.send(request("/", "Connection: close"))
    replies = await client.rest()
    assert (replies.count(b" 103 "), replies.endswith(b"ok")) == (200, True)
    assert max(counts) <= 16


@pytest.mark.parametrize(
    ("frames", "taken"),
    [
        pytest.param([frame(0)] * 1000, 64, id="tiny frames"),
        pytest.param([frame(1, bytes(3 * KIB), flags=4)] * 10, 3, id="compressed headers"),
        pytest.param([frame(0, bytes(16 * KIB))] * 16, 16, id="a body is taken whole"),
    ],
)
def test_one_turn_takes_so_many_http2_frames(frames, taken):
    data, framer = b"".join(frames), Framer(Limits(), client_side=True)
    assert framer.scan(data[:4]) == 4
    assert framer.scan(data[4:]) == taken * len(frames[0]) - 4


async def test_window_updates_visit_the_streams_once_a_turn(rig, monkeypatch):
    counts = calls_by_turn(monkeypatch, Stream, "pump")
    client = await client_of(rig)
    client.request()
    for _ in range(200):
        client.framer.increment_flow_control_window(1)
    client.request()
    await until(lambda: rig.router.held.requests == 2)
    assert 0 < max(counts) <= 2


async def test_tiny_tls_records_are_decrypted_in_turns(start, busy):
    rig = await secure(await start())
    client = await rig.hold(request("/", "Content-Length: 3001", method="POST"))
    (connection,) = rig.server.connections
    client.send(b"x")
    await until(lambda: connection.reader.buffer)
    busy.stop_turns()
    for _ in range(3000):
        client.send(b"x")
    tls = connection.transport
    await until(lambda: tls.unread)
    assert sockets.buffered_bytes(connection) >= len(tls.unread)
    # Gather what is left in the kernel, so that a single turn is offered every record.
    await until(lambda: tls.transport.resume_reading() or len(tls.unread) >= 3000 * 23)
    tls.transport.pause_reading()
    busy.start_turns()
    await until(lambda: len(connection.reader.buffer) == 3001)
    assert 4 <= busy.turns.count(tls) <= 6


async def test_a_waiting_connection_is_not_read_on_and_counts_against_the_memory_allowance(rig, busy):
    (client,) = await all_waiting(rig, busy, request("/", f"Content-Length: {8 * MIB}") + bytes(8 * MIB), None, 1)
    (connection,) = rig.server.connections
    await until(lambda: not connection.transport.is_reading() and rig.server.memory.used > len(connection.unread))
    assert len(connection.unread) <= 2 * sockets.READ_BYTES
    samples = {each.name: each.value for metric in Metrics(rig.activator).collect() for each in metric.samples}
    assert samples["podtide_activator_cpu_waiting_connections"] == samples["podtide_activator_cpu_waits_total"] == 1
    connection.shed()
    await until(lambda: not rig.server.cpu.waiting and not rig.server.memory.used)
    client.close()


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("version", [1, 2])
async def test_a_reply_that_waits_for_its_turn_outlives_the_pods_connection(rig, busy, version, reset):
    if version == 1:
        pod, client = await rig.pod(), await rig.send(request(method="POST"))
        end = (await pod.next()).peer
        connection = next(iter(rig.server.connections))._exchange._pod
        reply = OK
    else:
        pods, client = await pod_of(rig), await client_of(rig)
        stream, end = client.request(), await asked(pods)
        connection = rig.server.http2_pool.take(*rig.router.revisions[APP].backends.usable())
        await end.reply(1, end=False)
        await until(lambda: client.seen[stream].fields)
        reply = frame(0, b"ok", flags=1)
    busy.stop_turns()
    end.writer.write(reply)
    await until(lambda: connection.unread.endswith(b"ok"))
    if reset:
        end.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()
    await until(lambda: connection.last_calls)
    busy.start_turns()
    assert (await (client.message() if version == 1 else client.whole(stream))).body == b"ok"


async def test_a_tunnels_half_close_waits_behind_its_bytes(rig, busy):
    pod, client = await rig.pod(head_only=True), await rig.send(request("/", "Connection: Upgrade", "Upgrade: x"))
    end = (await pod.next()).peer.send(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n")
    await client.head()
    busy.stop_turns()
    client.send(b"last words").writer.write_eof()
    await until(lambda: next(iter(rig.server.connections)).last_calls)
    busy.start_turns()
    assert await end.rest() == b"last words"


@pytest.mark.parametrize("seed", range(5))
async def test_a_pipeline_is_relayed_whole_in_turns(rig, busy, seed):
    await test_properties.test_a_pipeline_is_relayed_whole_however_both_sides_split_it(rig, seed)
    assert busy.turns


async def test_a_failure_in_a_turn_closes_only_that_connection(rig, busy):
    failures = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: failures.append(context["exception"]))
    await rig.pod(OK)
    await all_waiting(rig, busy, request(), None, 1)
    (broken,) = rig.server.connections
    broken.receive = lambda _: 1 / 0
    (client,) = await all_waiting(rig, busy, request(), None, 1)
    busy.start_turns()
    assert (await client.message()).status == 200
    assert (broken.transport.is_closing(), list(map(type, failures))) == (True, [ZeroDivisionError])
