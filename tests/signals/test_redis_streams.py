"""A stream's backlog, against a real server."""

import random

import pytest
from redis import Redis
from redis.asyncio import Redis as AsyncRedis

from autoscaler.policy.source_kinds import redis_streams
from autoscaler.policy.source_kinds.redis import redis
from decider.plugins.sources import close_clients, read
from podtide import SignalValue, Source
from podtide.testing import read_signal
from tests.signals.servers import free_port, redis_server

OPTIONS = {"stream": "s", "group": "g"}


@pytest.fixture(scope="module")
def port():
    with redis_server(number := free_port()):
        yield number


@pytest.fixture
def server(port):
    with Redis(port=port, protocol=2) as client:
        client.flushall()
        client.source = Source(url=f"redis://127.0.0.1:{port}")
        yield client


def add(server, count):
    pipeline = server.pipeline()
    for _ in range(count):
        pipeline.xadd("s", {"n": 1})
    return pipeline.execute()


def take(server, count, **options):
    return [each for _, got in server.xreadgroup("g", "w", {"s": ">"}, count=count, **options) for each, _ in got]


def backlog(server):
    return read_signal(redis, server.source, **OPTIONS)


@pytest.mark.parametrize(("done", "waiting"), [(0, 300), (700, 300), (50, 6000)])
def test_a_deletion_in_a_long_backlog(server, done, waiting):
    add(server, done)
    server.xgroup_create("s", "g", "$", mkstream=True)
    ids = add(server, waiting)
    assert backlog(server) == waiting
    server.xdel("s", ids[7])
    assert backlog(server) == waiting - 1


def test_pending_entries_that_were_trimmed_or_deleted_do_not_count(server):
    ids = add(server, 5)
    server.xgroup_create("s", "g", "0")
    take(server, 4)
    server.xtrim("s", 3, approximate=False)
    assert backlog(server) == 3
    server.xdel("s", ids[3])
    assert backlog(server) == 2
    server.xack("s", "g", ids[2], *take(server, 1))
    assert (backlog(server), server.xpending("s", "g")["pending"]) == (0, 3)


def test_a_user_without_xpending_still_counts_what_is_pending(server):
    server.execute_command("ACL", "SETUSER", "u", "on", ">p", "~*", "+xlen", "+xrange", "+xinfo|groups")
    add(server, 5)
    server.xgroup_create("s", "g", "0")
    take(server, 2)
    assert read_signal(redis, Source(url=server.source.url, secret={"username": "u", "password": "p"}), **OPTIONS) == 5


@pytest.mark.parametrize("lag", [None, 0, 350, 10_000], ids="lag {}".format)
def test_a_server_with_no_lag_or_a_false_one_and_no_exclusive_ranges(server, monkeypatch, lag):
    real = AsyncRedis.execute_command

    async def old(self, *words, **options):
        assert not any(word.startswith(b"(") for word in words if isinstance(word, bytes))
        if words[0] == "HELLO":
            return [b"server", b"redis", b"version", b"7.2.4"]
        reply = await real(self, *words, **options)
        return [each | {"lag": lag} for each in reply] if words[0] == "XINFO GROUPS" else reply

    monkeypatch.setattr(AsyncRedis, "execute_command", old)
    add(server, 400)
    server.xgroup_create("s", "g", "$")
    assert backlog(server) == 0
    add(server, 250)
    assert backlog(server) == 250


def test_what_is_too_long_to_count_is_a_lower_bound(server, monkeypatch):
    monkeypatch.setattr(redis_streams, "PAGES", (2, 3))
    add(server, 9)
    server.xgroup_create("s", "g", "$")
    server.xdel("s", add(server, 9)[4])
    assert backlog(server) == SignalValue(5, is_lower_bound=True)


async def test_a_costly_count_is_not_repeated_at_every_poll(server, monkeypatch):
    monkeypatch.setattr(redis_streams.clock, "now", lambda: now)
    add(server, 600)
    server.xgroup_create("s", "g", "$")
    server.xdel("s", add(server, 601)[4])
    counts = []
    for now in (0, 0.5, 6):  # noqa: B007
        counts.append(await read(redis, server.source, OPTIONS))
        add(server, 1)
    await close_clients(server.source)
    assert counts == [600, 600, 602]


@pytest.mark.parametrize("seed", range(5))
async def test_any_history_gives_the_entries_that_exist_and_are_not_acknowledged(server, monkeypatch, seed):
    monkeypatch.setattr(redis_streams, "PAGES", (2, 3, 1000))
    chance, stream = random.Random(seed), add(server, 4)
    server.xgroup_create("s", "g", "$")
    done, taken = set(stream), []
    for _ in range(120):
        action, count = chance.choice(("add", "add", "take", "ack", "delete", "trim")), chance.randint(1, 6)
        if action == "add":
            stream += add(server, count)
        elif action == "take":
            taken += take(server, count)
        elif action == "ack" and taken:
            server.xack("s", "g", *taken[-count:])
            done.update(taken[-count:])
            del taken[-count:]
        elif action == "delete" and stream:
            server.xdel("s", stream.pop(chance.randrange(len(stream))))
        elif action == "trim":
            server.xtrim("s", count * 5, approximate=False)
            del stream[: -count * 5]
        assert await read(redis, server.source, OPTIONS) == len(set(stream) - done)
    await close_clients(server.source)
