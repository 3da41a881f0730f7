"""The kind `redis` with replicas, Sentinels and a Cluster, against real servers."""

import asyncio
import signal
import time
from contextlib import ExitStack, suppress

import pytest
from redis import Redis, RedisError
from redis.crc import key_slot

from autoscaler.policy.source_kinds.redis import redis
from decider.plugins.sources import close_clients, read
from podtide import Source, SourceError
from tests.signals.servers import certificates, free_port, redis_program, redis_server, running

JOBS = {"list": ["jobs"]}
USER = ["scaler", "on", ">hunter22", "~*", "+llen", "+type", "+select", "+xlen", "+xinfo|groups", "+xrange"]
LOGIN = {"username": "scaler", "password": "hunter22"}


class Servers(ExitStack):
    """Each speaks only TLS, and wants a client certificate."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.secret, self.processes = folder, certificates(folder) | LOGIN, {}
        (folder / "client.key").write_text(self.secret["tls.key"])
        (folder / "both.crt").write_text(self.secret["ca.crt"] + self.secret["tls.crt"])

    def start(self, *options, config=""):
        port = free_port()
        (own := self.folder / str(port)).mkdir()
        (own / "conf").write_text(config)
        files = {"cert": "server.crt", "key": "server.key", "ca-cert": "both.crt"}
        files |= {"client-cert": "client.crt", "client-key": "client.key"}
        tls = [word for name, file in files.items() for word in (f"--tls-{name}-file", self.folder / file)]
        tls += ["--tls-port", port, "--tls-replication", "yes"]
        command = [redis_program(), own / "conf", *options, "--bind", "127.0.0.1", "--port", 0, "--dir", own, *tls]
        self.processes[port] = self.enter_context(running(command, port))
        return port

    def client(self, port, **options):
        files = {"ssl_ca_certs": "server.crt", "ssl_certfile": "client.crt", "ssl_keyfile": "client.key"}
        paths = {option: str(self.folder / name) for option, name in files.items()}
        return self.enter_context(Redis("127.0.0.1", port, ssl=True, protocol=2, **paths, **options))

    def source(self, ports, path="", secret=None, **settings):
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
        return Source(url=f"rediss://{hosts}{path}", settings=settings, secret=self.secret | (secret or {}))


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as servers:
        yield servers


async def until(condition):
    deadline = time.monotonic() + 90
    while True:
        with suppress(RedisError):
            if condition():
                return
        assert time.monotonic() < deadline
        await asyncio.sleep(0.05)


async def comes_to(wanted, source, options=JOBS, meanwhile=(), timeout_s=30):
    """Until then, a read may fail, or give one of `meanwhile`."""
    deadline, got = time.monotonic() + 90, None
    while got != wanted:
        assert time.monotonic() < deadline, got
        try:
            got = await asyncio.wait_for(read(redis, source, options), timeout_s)
            assert got in (wanted, *meanwhile)
        except (SourceError, TimeoutError) as error:
            got = error
        await asyncio.sleep(0.02)


async def fails(source, cause):
    with pytest.raises(SourceError, match=cause):
        await read(redis, source, JOBS)
    await close_clients(source)


async def test_a_replica_that_has_not_caught_up_is_not_an_empty_queue():
    with redis_server(port := free_port()), Redis(port=port) as server:
        source = Source(url=f"redis://127.0.0.1:{port}")
        assert await read(redis, source, JOBS) == 0
        # As its own master, the server never gets in sync.
        server.replicaof("127.0.0.1", port)
        with pytest.raises(SourceError, match="replica that is not in sync"):
            await read(redis, source, {"stream": "orders", "group": "billing"})
        await fails(source, "replica that is not in sync")


async def test_sentinels_lead_to_the_master_through_a_failover(servers):
    options = ("--repl-diskless-sync-delay", 0, "--user", *USER, "+role")
    first = servers.start(*options)
    second = servers.start(*options, "--replicaof", "127.0.0.1", first)
    old, new = servers.client(first, db=3), servers.client(second, db=3)
    old.rpush("jobs", 1, 2, 3)
    await until(lambda: new.llen("jobs") == 3)
    config = f"sentinel monitor main 127.0.0.1 {first} 1\nuser default on >admin ~* &* +@all\n"
    config += "user watcher on >other +sentinel|master\n"
    forgetful, leader, hanging = (servers.start("--sentinel", config=config) for _ in range(3))
    servers.processes[hanging].send_signal(signal.SIGSTOP)
    ports, login = (hanging, forgetful, leader), {"sentinel-username": "watcher", "sentinel-password": "other\n"}
    source = servers.source(ports, "/3", login, sentinel="main")
    assert await read(redis, source, JOBS) == 3

    await fails(servers.source([leader], sentinel="main"), "Sentinel that refused the login; check sentinel-username")
    await fails(servers.source([leader], "", login, sentinel="mian"), "knows no master of that name")
    await fails(servers.source([leader], "", login | {"password": "x"}, sentinel="main"), "^refused the login")
    await fails(servers.source([first], "", {"sentinel-password": "x"}, sentinel="main"), "Sentinel")
    await fails(servers.source([leader], "", {"username": "default", "password": "admin"}), "set 'sentinel'")

    servers.client(forgetful, password="admin").execute_command("SENTINEL", "REMOVE", "main")
    sentinel = servers.client(leader, password="admin")
    await until(lambda: sentinel.execute_command("SENTINEL", "FAILOVER", "main"))
    await until(lambda: new.role()[0] == b"master")
    new.rpush("jobs", 4)
    await comes_to(4, source, meanwhile=[3])

    # The master comes back as an empty replica, before any Sentinel has noticed.
    new.pipeline().flushall().replicaof("127.0.0.1", second).execute()
    await fails(source, "is failing over")


async def test_the_sentinel_that_knows_of_the_latest_failover_is_believed(monkeypatch):
    async def views(_):
        return [{"ip": "127.0.0.1", "port": port, "config-epoch": epoch, "flags": flags} for port, epoch, flags in said]

    monkeypatch.setattr("autoscaler.policy.source_kinds.redis_client._Sentinels._views", views)
    with redis_server(old := free_port()), redis_server(new := free_port()), Redis(port=new) as server:
        server.rpush("jobs", 1)
        source = Source(url=f"redis://127.0.0.1:{old}", settings={"sentinel": "main"})
        said = [(old, 1, "master,o_down"), (new, 2, "master"), (old, 1, "master")]
        assert await read(redis, source, JOBS) == 1
        said = [(old, 1, "master"), (old, 1, "master,failover_in_progress")]
        await fails(source, "^is failing over$")


async def test_a_cluster_is_read_across_shards_and_through_a_failover(servers):
    options = ("--cluster-enabled", "yes", "--tls-cluster", "yes", "--repl-diskless-sync-delay", 0, "--user", *USER)
    options += ("--cluster-require-full-coverage", "no", "--cluster-node-timeout", 600_000)
    buses = [free_port() for _ in range(3)]
    ports = [servers.start(*options, "--cluster-port", bus) for bus in buses]
    low, high, replica = nodes = [servers.client(port) for port in ports]
    assert key_slot(b"b") < 8192 <= min(key_slot(b"a"), key_slot(b"{a}s"))
    for epoch, (node, first) in enumerate(((low, 0), (high, 8192)), 1):
        node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        node.execute_command("CLUSTER", "ADDSLOTSRANGE", first, first + 8191)
    for node, other in ((low, 1), (replica, 0), (replica, 1)):
        node.execute_command("CLUSTER", "MEET", "127.0.0.1", ports[other], buses[other])
    await until(lambda: replica.execute_command("CLUSTER", "REPLICATE", high.execute_command("CLUSTER", "MYID")))
    await until(lambda: all(b"slots_ok:16384" in node.execute_command("CLUSTER", "INFO") for node in nodes))
    await until(lambda: low.rpush("b", 1))
    await until(lambda: high.rpush("a", 1, 2))
    high.xadd("{a}s", {"n": 1})
    await until(lambda: replica.dbsize() == 2)

    source, both = servers.source([ports[2], ports[0]], cluster="true"), {"list": ["a", "b", "absent"]}
    await comes_to(3, source, both)
    await comes_to(1, source, {"stream": "{a}s", "group": "billing"})
    plain = servers.source([ports[0]])
    with pytest.raises(SourceError, match="is a Redis Cluster; add settings"):
        await read(redis, plain, both)
    await close_clients(plain)

    servers.processes[ports[1]].send_signal(signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read(redis, source, both), 0.2)
    assert await read(redis, source, {"list": ["b"]}) == 1, "the other shard is still read"
    replica.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
    await until(lambda: replica.rpush("a", 3))
    await comes_to(4, source, both, timeout_s=2)
    await close_clients(source)
