"""The kind `nats`, against real servers."""

import asyncio
import base64
import json
from contextlib import ExitStack, asynccontextmanager, suppress

import nkeys
import pytest
from nats import connect, errors
from nats.js.errors import APIError

from autoscaler.policy.source_kinds import web
from autoscaler.policy.source_kinds.nats import nats
from tests.signals.nats_server import Nats, nats_cluster
from tests.signals.polls import polling, read_once
from tests.signals.servers import certificates

pytestmark = pytest.mark.xdist_group("nats")
JOBS = {"stream": "JOBS", "consumer": "workers"}
REFUSED = "refused the login; check the source's Secret"


@asynccontextmanager
async def with_jobs(server, count, replicas=1, **login):
    async with await connect(server.url, allow_reconnect=False, connect_timeout=60, **login) as client:
        streams = client.jetstream(timeout=60)
        async with asyncio.timeout(120):
            # A cluster refuses, or does not answer, until it has a leader and knows its servers.
            while True:
                with suppress(APIError, errors.Error):
                    await client.jetstream(timeout=2).add_stream(name="JOBS", subjects=["jobs"], num_replicas=replicas)
                    await client.jetstream(timeout=2).add_consumer("JOBS", durable_name="workers")
                    # With its id, a message that is sent again after a change of leader is stored once.
                    for number in range(count):
                        await streams.publish("jobs", b"job", timeout=10, headers={"Nats-Msg-Id": f"job-{number}"})
                    break
                await asyncio.sleep(0.1)
        yield await streams.pull_subscribe_bind("workers", "JOBS")


async def test_a_message_counts_until_it_is_acknowledged_and_a_typo_is_never_zero(tmp_path):
    with Nats(tmp_path).running() as server:
        async with with_jobs(server, 3) as worker, polling(nats, url=server.url) as polls:
            await polls.until(3, **JOBS)
            (taken,) = await worker.fetch(timeout=60)
            await polls.until(3, **JOBS)
            assert await asyncio.gather(*(polls.read(**JOBS) for _ in range(20))) == [3] * 20
            await taken.ack_sync(timeout=60)
            await polls.until(2, **JOBS)
            assert await polls.read(stream="JBOS", consumer="workers") is None
            assert await polls.read(stream="JOBS", consumer="wrokers") is None
            for name in ("*", "a.b", "a b", "a\r\n", ""):
                assert "set consumer to a name" in await polls.read(stream="JOBS", consumer=name)


async def test_a_server_that_goes_away_and_comes_back(tmp_path):
    server = Nats(tmp_path)
    async with polling(nats, url=server.url) as polls:
        assert await polls.read(**JOBS) == "took no connection, or closed it"
        with server.running():
            async with with_jobs(server, 2):
                await polls.until(2, **JOBS)
        await polls.until("took no connection, or closed it", **JOBS)
        with server.running():
            assert all(isinstance(result, str) for result in await polls.until(2, **JOBS))


async def test_tls_a_login_and_the_manuals_rights(tmp_path):
    keys = certificates(tmp_path)
    files = {"cert_file": "server.crt", "key_file": "server.key", "ca_file": "client.crt"}
    rights = {"publish": ["$JS.API.CONSUMER.INFO.JOBS.*"], "subscribe": ["_INBOX.*.*"]}
    users = [{"user": "admin", "password": "a"}, {"user": "reader", "password": "hunter22", "permissions": rights}]
    tls = {key: str(tmp_path / name) for key, name in files.items()} | {"verify": True, "timeout": 60}
    with Nats(tmp_path, tls=tls, authorization={"users": users, "timeout": 60}).running() as server:
        url, secret = server.url.replace("nats:", "tls:"), keys | {"username": "reader", "password": "hunter22\n"}
        admin = {"tls": web.tls_context(keys), "user": "admin", "password": "a"}
        async with with_jobs(server, 1, **admin), polling(nats, url=url, secret=secret) as polls:
            await polls.until(1, **JOBS)
            refused, allowed = await asyncio.gather(polls.read(stream="BANK", consumer="a"), polls.read(**JOBS))
            assert (refused, allowed) == ("does not let the source's user publish to $JS.API.CONSUMER.INFO.BANK.a", 1)
        assert await read_once(nats, {"url": url, "secret": secret | {"password": "wrong"}}, **JOBS) == REFUSED
        assert await read_once(nats, {"url": url}, **JOBS) == web.UNTRUSTED


SEED = nkeys.encode_seed(bytes(range(32)), nkeys.PREFIX_BYTE_USER)


@pytest.mark.parametrize(
    ("authorization", "secret"),
    [
        ({"token": "hunter22"}, {"token": "hunter22"}),
        ({"users": [{"nkey": nkeys.from_seed(SEED).public_key.decode()}]}, {"nkey": SEED.decode()}),
    ],
)
async def test_other_logins(tmp_path, authorization, secret):
    with Nats(tmp_path, authorization=authorization | {"timeout": 60}).running() as server:
        assert await read_once(nats, {"url": server.url, "secret": secret}, **JOBS) is None
        assert await read_once(nats, {"url": server.url}, **JOBS) == REFUSED
        assert await read_once(nats, {"url": server.url, "secret": secret | certificates(tmp_path)}, **JOBS) == (
            "does not offer TLS"
        )


def jwt(issuer, subject, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "nats": claims | {"version": 2}}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


async def test_a_credentials_file(tmp_path):
    roles = (nkeys.PREFIX_BYTE_OPERATOR, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_ACCOUNT)
    operator, system, shop = (nkeys.from_seed(nkeys.encode_seed(bytes([n] * 32), role)) for n, role in enumerate(roles))
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    storage = dict.fromkeys(("conn", "disk_storage", "streams", "consumer"), -1)
    accounts = {
        account.public_key.decode(): jwt(operator, account, type="account", limits=unlimited | limits)
        for account, limits in ((system, {}), (shop, storage))
    }
    config = {"resolver": "MEMORY", "resolver_preload": accounts, "system_account": system.public_key.decode()}
    parts = {
        "NATS USER JWT": jwt(shop, nkeys.from_seed(SEED), type="user", **unlimited),
        "USER NKEY SEED": SEED.decode(),
    }
    creds = "".join(f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n" for name, text in parts.items())
    with Nats(tmp_path, operator=jwt(operator, operator, type="operator"), **config).running() as server:
        async with polling(nats, url=server.url, secret={"creds": creds}) as polls:
            await polls.until(None, **JOBS)
        assert "creds" in await read_once(nats, {"url": server.url, "secret": {"creds": "a typo"}}, **JOBS)


async def test_every_server_of_a_cluster_gives_the_leaders_count_and_a_minority_gives_no_other(tmp_path):
    first, *others = servers = nats_cluster(tmp_path)
    with first.running(), ExitStack() as majority:
        for server in others:
            majority.enter_context(server.running())
        async with with_jobs(first, 3, replicas=3):
            for server in servers:
                async with polling(nats, url=server.url) as polls:
                    await polls.until(3, **JOBS)
        async with polling(nats, url=first.url) as polls:
            await polls.until(3, **JOBS)
            majority.close()
            # A leader takes some seconds to notice that it is alone.
            async with asyncio.timeout(120):
                while (result := await polls.read_or_time_out(2, **JOBS)) == 3:
                    await asyncio.sleep(0.1)
            assert isinstance(result, str)
