"""Followers send requests to pods themselves, on slots that the leader grants from its one queue."""

import asyncio
import random
from collections import Counter

import pytest

from activator.peers import claims
from tests.activator.frames import asked, client_of, pod_of
from tests.activator.group import group_of
from tests.activator.rig import APP, OK, autoscaler, request, until


@pytest.fixture
async def group(start):
    group = await group_of(start, "abcd")
    await group.open_channels()
    return group


def recorded(rig):
    counts = rig.activator.recorder.metrics.by_revision.get(APP)
    return sum(counts.by_class) if counts else 0


async def hold_at_leader(group, rig, data):
    held = group.rigs[0].router.held
    before, client = held.requests, await rig.send(data)
    await until(lambda: held.requests == before + 1)
    return client


async def test_one_queue_fills_every_pod_and_no_request_passes_through_the_leader(group):
    leader, *followers = group.rigs
    pods = [await group.pod() for _ in range(4)]
    clients = [await followers[0].send(request()) for _ in pods]
    await until(lambda: all(pod.requests for pod in pods))
    clients += [await hold_at_leader(group, followers[number % 3], request(f"/{number}")) for number in range(6)]
    assert leader.router.revisions[APP].meter.in_flight == 10
    pods[0].reply = OK
    pods[0].requests[0].peer.send(OK)
    await until(lambda: len(pods[0].requests) == 7)
    assert pods[0].paths[1:] == [f"/{number}" for number in range(6)]
    for pod in pods[1:]:
        pod.requests[0].peer.send(OK)
    assert {(await client.message()).status for client in clients} == {200}
    assert (leader.server.requests, [recorded(rig) for rig in group.rigs]) == (0, [0, 6, 2, 2])


async def test_http2(group):
    follower = group.rigs[1]
    pods = await pod_of(follower)
    group.show(follower.router.revisions[APP].backends.usable()[0].pod)
    client = await client_of(follower)
    stream = client.request()
    await (await asked(pods)).reply(1, b"ok")
    assert ((await client.whole(stream)).body, group.rigs[0].server.requests) == (b"ok", 0)


async def test_a_client_that_leaves_or_times_out_gives_up_its_place(group):
    leader, follower, *_ = group.rigs
    (await hold_at_leader(group, follower, request())).close()
    await until(leader.counts_are_zero)
    group.show(autoscaler(annotations={"podtide.dev/timeout": "200ms"}, container_concurrency=1))
    assert (await follower.ask(request())).status == 504
    await until(leader.counts_are_zero)


async def test_the_leaders_refusal_reaches_the_client(group):
    group.rigs[0].show(autoscaler(annotations={"podtide.dev/paused": "true"}, container_concurrency=1))
    reply = await group.rigs[1].ask(request())
    assert (reply.status, b"paused" in reply.body) == (503, True)


async def test_a_health_check_gets_a_200_from_any_activator_while_the_only_slot_is_taken(group):
    group.show(autoscaler(annotations={"podtide.dev/health-paths": "/ready"}, container_concurrency=1))
    pod = await group.pod()
    await group.rigs[1].send(request("/long"))
    await pod.next()
    assert [(await rig.ask(request("/ready"))).status for rig in group.rigs] == [200] * 4
    assert pod.paths == ["/long"]


async def test_a_tunnel_keeps_its_slot_past_the_time_out_of_other_requests(group):
    timeouts = {"podtide.dev/timeout": "300ms", "podtide.dev/stream-timeout": "1h"}
    group.show(autoscaler(annotations=timeouts, container_concurrency=1))
    pod = await group.pod()
    pod.reply = b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n"
    await (await group.rigs[1].send(request("/", "Connection: Upgrade", "Upgrade: x"))).head()
    assert (await group.rigs[0].ask(request())).status == 504
    assert len(pod.requests) == 1


async def test_a_slot_waits_for_a_pod_that_the_leader_saw_first(group, monkeypatch):
    monkeypatch.setattr(claims, "POD_WAIT_S", 60)
    leader, follower, *_ = group.rigs
    client, pod = await hold_at_leader(group, follower, request()), await leader.pod(OK)
    await until(lambda: follower.router.revisions[APP].relay.status().granted)
    follower.show(pod.record)
    assert ((await client.message()).status, leader.server.requests) == (200, 0)


async def test_a_pod_that_the_follower_has_cordoned_gets_nothing_from_it(group):
    leader, follower, *_ = group.rigs
    pod = await group.pod()
    pod.reply = OK
    follower.router.revisions[APP].cordon({pod.record.uid: 1})
    assert ((await follower.ask(request())).status, leader.server.requests) == (200, 1)
    assert [recorded(rig) for rig in (leader, follower)] == [1, 0]


@pytest.mark.parametrize("loss", ["the leader's end", "the follower's end", "the leader", "the leadership"])
async def test_a_slot_stays_taken_and_its_request_goes_on_after_the_loss_of(group, loss):
    leader, second, follower, _ = group.rigs
    pod = await group.pod()
    first, running = await follower.send(request("/first")), await pod.next()
    later = await hold_at_leader(group, follower, request("/later"))
    if loss == "the follower's end":
        follower.router.revisions[APP]._claims._channel.task.cancel()
    elif loss == "the leadership":
        group.show(leader.record, terminating=True)
    else:
        leader.activator._slots.close()
    if loss == "the leader":
        leader.activator.ports.close()
        leader.server.close()
        await leader.admin.close()
    heir = (leader if "end" in loss else second).router.revisions[APP]
    await until(lambda: heir.relay.election.leading and heir.waiting and heir.backends.usable()[0].peer_running == 1)
    living = group.rigs[loss == "the leader" :]
    await until(lambda: sum(sum(rig.router.revisions[APP].backends.load_by_pod().values()) for rig in living) == 1)
    assert pod.paths == ["/first"]
    pod.reply = OK
    running.peer.send(OK)
    assert [(await client.message()).status for client in (first, later)] == [200, 200]


@pytest.mark.parametrize("seed", range(5))
async def test_the_limit_holds_while_channels_break_and_the_leader_changes(group, seed):
    chance, pods, most = random.Random(seed), [await group.pod() for _ in range(3)], Counter()

    async def serve(pod):
        answered = 0
        while True:
            message = await pod.next()
            await asyncio.sleep(chance.random() * 0.02)
            most[pod] = max(most[pod], len(pod.requests) - answered)
            answered += 1
            message.peer.send(OK)

    async def ask(rig):
        return [(await rig.ask(request(method="POST"))).status for _ in range(25)]

    async def disturb():
        for _ in range(12):
            await asyncio.sleep(0.08)
            rig = chance.choice(group.rigs)
            rig.activator._slots.close() if chance.random() < 0.5 else group.show(
                rig.record, ready=chance.random() < 0.5
            )

    servers = [asyncio.create_task(serve(pod)) for pod in pods]
    *statuses, _ = await asyncio.gather(*map(ask, group.rigs * 2), disturb())
    for server in servers:
        server.cancel()
    assert statuses == [[200] * 25] * 8
    assert list(most.values()) == [1] * 3
