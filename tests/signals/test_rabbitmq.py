"""The kind `rabbitmq`, against a real server."""

import asyncio

import pytest

from autoscaler.policy.source_kinds import web
from autoscaler.policy.source_kinds.rabbitmq import rabbitmq
from tests.signals.polls import polling, read_once
from tests.signals.rabbitmq_server import RabbitMQ, declare, publish

pytestmark = pytest.mark.xdist_group("rabbitmq")


@pytest.fixture(scope="module")
def server(run, tmp_path_factory):
    return run.enter_context(RabbitMQ(tmp_path_factory.mktemp("rabbitmq")).running())


@pytest.fixture
def entry(server):
    return {"url": server.url, "secret": server.secret}


async def put(server, path, **body):
    async with web.new_session(server.url, server.secret) as session:
        (await session.put(f"{server.url}/api/{path}", json=body)).raise_for_status()


async def test_a_new_queue_is_read_at_once_and_a_message_counts_until_it_is_acknowledged(server, entry):
    name = "shop/é #?%2F.jobs"
    async with polling(rabbitmq, **entry) as polls:
        with server.channel() as channel:
            declare(channel, name)
            assert await polls.read(queue=name) == 0
            publish(channel, name, 3)
            taken = channel.basic_get(name)
            assert await polls.read(queue=name) == 3
            channel.basic_ack(taken.delivery_tag)
            # The reply shows that the queue has seen the acknowledgement.
            channel.basic_get(name)
            assert await polls.read(queue=name) == 2


async def test_a_quorum_queue_is_read_at_once_with_amqp_and_its_unacknowledged_messages_follow(server, entry):
    async with polling(rabbitmq, **entry, settings={"amqp": server.amqp_url}) as polls:
        with server.channel() as channel:
            declare(channel, "quorum", "quorum")
            publish(channel, "quorum", 3)
            assert await asyncio.gather(*(polls.read(queue="quorum") for _ in range(5))) == [3] * 5
            channel.basic_get("quorum")
            assert set(await polls.until(3, queue="quorum")) <= {2, "timed out"}
            async with polling(rabbitmq, **entry) as without_amqp:
                await without_amqp.until(3, queue="quorum")


async def test_a_typo_is_never_zero(server, entry):
    with server.channel() as channel:
        declare(channel, "jobs")
        declare(channel, "log", "stream")
    assert await read_once(rabbitmq, entry, queue="jbos") is None
    assert await read_once(rabbitmq, entry, queue="jobs", vhost="nowhere") is None
    assert await read_once(rabbitmq, entry | {"url": f"{server.url}/api/"}, queue="jobs") == 0
    assert "check its url" in await read_once(rabbitmq, entry | {"url": f"{server.url}/rabbit"}, queue="jobs")
    assert "has a stream of this name" in await read_once(rabbitmq, entry, queue="log")
    assert "not only dots" in await read_once(rabbitmq, entry, queue="jobs", vhost="..")


async def test_a_user_with_the_manuals_rights_reads_its_own_vhost_only(server):
    await put(server, "users/reader", password="hunter22", tags="management")
    for vhost, count in (("shop", 1), ("bank", 2)):
        await put(server, f"vhosts/{vhost}")
        with server.channel(vhost) as channel:
            for kind in ("classic", "quorum"):
                declare(channel, kind, kind)
                publish(channel, kind, count)
    await put(server, "permissions/shop/reader", configure="^$", write="^$", read=".*")
    secret = {"username": "reader", "password": "hunter22\n"}
    async with polling(rabbitmq, url=server.url, secret=secret, settings={"amqp": server.amqp_url}) as polls:
        for kind in ("classic", "quorum"):
            assert await polls.read(queue=kind, vhost="shop") == 1
            assert await polls.read(queue=kind, vhost="bank") == "answered 401; check the source's Secret"
        assert await polls.read(queue="../bank/classic", vhost="shop") is None


async def test_tls_and_a_wrong_password(server):
    with server.channel() as channel:
        declare(channel, "private", "quorum")
        publish(channel, "private")
    https, settings = f"https://127.0.0.1:{server.https_port}", {"amqp": f"amqps://127.0.0.1:{server.amqps_port}"}
    trusting = server.secret | {"ca.crt": server.authority}
    for url, secret, result in (
        (https, trusting, 1),
        (https, server.secret, web.UNTRUSTED),
        (server.url, server.secret, web.UNTRUSTED),
        (https, trusting | {"password": "wrong"}, "answered 401; check the source's Secret"),
    ):
        assert (
            await read_once(rabbitmq, {"url": url, "secret": secret, "settings": settings}, queue="private") == result
        )


async def test_a_server_that_goes_away_and_comes_back(server, entry, run):
    with server.channel() as channel:
        for kind in ("classic", "quorum"):
            declare(channel, f"lasting-{kind}", kind)
            publish(channel, f"lasting-{kind}", 2)
    async with polling(rabbitmq, **entry, settings={"amqp": server.amqp_url}) as polls:
        assert await polls.read(queue="lasting-quorum") == 2
        await asyncio.to_thread(run.close)
        assert isinstance(await polls.read(queue="lasting-quorum"), str)
        await asyncio.to_thread(run.enter_context, server.running())
        assert 0 not in await polls.until(2, queue="lasting-classic")
        await polls.until(2, queue="lasting-quorum")
