"""Several activators in front of the same pods."""

import asyncio
import random
import socket

import pytest
from aiohttp.test_utils import TestServer

from activator.peers import roster
from activator.peers.roster import Peers
from autoscaler.kube.resources import Key
from tests.activator.frames import asked, client_of, pod_of
from tests.activator.group import group_of
from tests.activator.rig import APP, LOOPBACK, OK, autoscaler, request, until


@pytest.fixture
async def group(start):
    return await group_of(start, "abc")


async def test_every_pod_is_used_whichever_activator_is_asked_and_load_counts_once(group):
    pods = [await group.pod() for _ in range(5)]
    clients = [await group.rigs[1 + number % 2].send(request()) for number in range(6)]
    await until(lambda: [len(pod.requests) for pod in pods] == [1] * 5 and group.rigs[0].router.held.requests == 1)
    meters = [rig.router.revisions[APP].meter for rig in group.rigs]
    assert [meter.in_flight if meter else 0 for meter in meters] == [6, 0, 0]
    assert pods[0].requests[0]["host"] == ["app.ns"]
    assert not pods[0].requests[0]["knative-serving-revision"]
    for pod in pods:
        pod.reply = OK
        pod.requests[0].peer.send(OK)
    assert [(await client.message()).status for client in clients] == [200] * 6


async def test_http2_is_relayed_too(group):
    lead, other, _ = group.rigs
    pods, client = await pod_of(lead), await client_of(other)
    stream = client.request()
    await (await asked(pods)).reply(1, b"ok")
    assert (await client.whole(stream)).body == b"ok"


async def test_a_new_leader_waits_for_the_old_ones_request(group):
    old, new, _ = group.rigs
    pod = await group.pod()
    first, running = await old.send(request("/first")), await pod.next()
    second = await old.hold(request("/second"))
    group.show(old.record, terminating=True)
    await until(lambda: new.router.held.requests == 1 and new.router.revisions[APP].relay.election.leading)
    assert pod.paths == ["/first"]
    pod.reply = OK
    running.peer.send(OK)
    assert [(await client.message()).status for client in (first, second)] == [200, 200]


async def test_a_leader_that_dies_is_replaced_before_the_api_says_so(group):
    dead, _, last = group.rigs
    (await group.pod()).reply = OK
    assert (await last.ask(request())).status == 200
    dead.server.close()
    await dead.admin.close()
    await until(lambda: not dead.server.connections)
    assert (await last.ask(request())).status == 200


@pytest.mark.parametrize("stays_ready", [True, False])
async def test_a_slow_leader_keeps_its_place_and_the_limit(group, monkeypatch, stays_ready):
    monkeypatch.setattr(Peers, "is_established", True)
    monkeypatch.setattr(roster, "SLOW_S", 0.01)
    slow, second, _ = group.rigs
    pod = await group.pod()
    first, running = await slow.send(request("/first")), await pod.next()
    slow.answers.clear()
    second.show(slow.record, ready=stays_ready)
    later = await second.hold(request("/later"))
    await until(lambda: "/healthz" in slow.unanswered)
    # A request that has to time out shows that the wait has lasted many times SLOW_S.
    second.show(autoscaler(Key("ns", "clock"), {"podtide.dev/timeout": "700ms"}))
    assert (await second.ask(request(host="clock.ns"))).status == 504
    assert pod.paths == ["/first"]
    second.show(slow.record)
    slow.answers.set()
    await until(lambda: slow.router.held.requests == 1)
    pod.reply = OK
    running.peer.send(OK)
    assert [(await client.message()).status for client in (first, later)] == [200, 200]


async def test_a_leader_that_stays_silent_is_replaced_and_asks_before_it_admits_again(group, monkeypatch):
    frozen, second, _ = group.rigs
    pod = await group.pod()
    pod.reply = OK
    await frozen.ask(request("/before"))
    await pod.next()
    pod.reply = None
    frozen.answers.clear()
    with monkeypatch.context() as patches:
        patches.setattr(roster, "LONGEST_SILENCE_S", 0.2)
        during, running = await second.send(request("/during")), await pod.next()

    # The rigs share one process, so the stall is only recorded.
    frozen.activator.peers._ran_at -= roster.STALL_S
    frozen.answers.set()
    after = await frozen.send(request("/after"))
    await until(lambda: frozen.router.held.requests and frozen.router.revisions[APP].relay.election.leading)
    assert pod.paths == ["/before", "/during"]
    pod.reply = OK
    running.peer.send(OK)
    assert [(await client.message()).status for client in (during, after)] == [200, 200]


async def test_a_leader_whose_node_has_gone_is_replaced_without_the_wait_for_a_slow_one(group, monkeypatch):
    monkeypatch.setattr(roster, "CONNECT_TIMEOUT_S", 0.2)
    gone, second, _ = group.rigs
    # With its backlog full, a listener drops new connections without a word, as a dead node does.
    listener = second.reserve_port()
    listener.listen(0)
    second.stack.enter_context(socket.create_connection(listener.getsockname()))
    group.admin_ports[gone.record.key] = listener.getsockname()[1]
    (await group.pod()).reply = OK
    assert (await second.ask(request())).status == 200


async def test_a_peer_that_was_dead_when_last_needed_is_asked_again(group, monkeypatch):
    returned, second, _ = group.rigs
    asker, port = second.activator.peers, group.admin_ports[returned.record.key]
    group.admin_ports[returned.record.key] = second.reserve_port().getsockname()[1]
    await asker._check(returned.record)
    assert returned.record.key in asker._dead
    group.admin_ports[returned.record.key] = port
    monkeypatch.setattr(roster, "DEAD_FOR_S", 0)
    assert await asker.ask(returned.record, APP, nominate=False, wait=True) is not None


async def test_a_slow_activator_does_not_delay_a_revision_that_it_cannot_be_leading(group, monkeypatch):
    monkeypatch.setattr(Peers, "is_established", True)
    first, _, slow = group.rigs
    slow.answers.clear()
    (await group.pod()).reply = OK
    assert (await first.ask(request())).status == 200


@pytest.mark.parametrize("seed", range(5))
async def test_the_limit_holds_while_the_activators_disagree(group, seed):
    chance, pod, most = random.Random(seed), await group.pod(), 0

    async def serve():
        nonlocal most
        for answered in range(90):
            message = await pod.next()
            await asyncio.sleep(0.003)
            most = max(most, len(pod.requests) - answered)
            message.peer.send(OK)

    async def ask(rig):
        return [(await rig.ask(request(method="POST"))).status for _ in range(15)]

    async def confuse():
        for _ in range(25):
            chance.choice(group.rigs).show(chance.choice(group.rigs).record, ready=chance.random() < 0.5)
            await asyncio.sleep(0.015)
        for rig in group.rigs:
            group.show(rig.record)

    *statuses, _, _ = await asyncio.gather(*map(ask, group.rigs * 2), serve(), confuse())
    assert statuses == [[200] * 15] * 6
    assert most == 1


async def test_only_activators_may_ask(rig):
    async with TestServer(rig.activator.admin_app(), host=LOOPBACK) as admin:
        rig.port = admin.port
        assert (await rig.ask(request("/admission/ns/app"))).status == 403
