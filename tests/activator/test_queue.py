"""Holding, picking pods, retrying and the bounds, through the assembled proxy."""

import asyncio
import socket
import struct
import time

import pytest

from activator.tls.dialer import Dialer
from autoscaler.kube.podautoscalers import IGNORE_PATHS_KEY, TIMEOUT_KEY
from autoscaler.kube.resources import Key
from tests.activator.rig import APP, OK, autoscaler, request, until

OTHER = Key("ns", "other")


async def test_held_requests_go_in_order_to_whichever_pod_frees_a_slot(rig):
    rig.show(autoscaler(container_concurrency=1))
    clients = [await rig.hold(request(f"/{number}")) for number in range(5)]
    stuck = await rig.pod()
    first = await stuck.next()
    quick = await rig.pod(OK)
    for client in clients[1:]:
        await client.message()
    assert (stuck.paths, quick.paths) == (["/0"], ["/1", "/2", "/3", "/4"])
    first.peer.send(OK)
    assert (await clients[0].message()).status == 200


async def test_the_least_busy_pod_is_picked(rig):
    pods = [await rig.pod() for _ in range(3)]
    for _ in range(6):
        await rig.send(request())
    await until(lambda: [len(pod.requests) for pod in pods] == [2, 2, 2])


async def test_a_raised_concurrency_applies_at_once(rig):
    rig.show(autoscaler(container_concurrency=1))
    pod = await rig.pod()
    await rig.send(request())
    await pod.next()
    await rig.hold(request("/second"))
    rig.show(autoscaler(container_concurrency=2))
    assert (await pod.next()).url == "/second"


async def test_a_backlog_larger_than_a_batch_is_all_released(rig):
    for _ in range(120):
        await rig.send(request())
    await until(lambda: rig.router.held.requests == 120)
    pod = await rig.pod()
    await until(lambda: len(pod.requests) == 120)


@pytest.mark.parametrize("state", [{"terminating": True}, {"ready": False}, {"phase": "Failed"}, {"ip": None}], ids=str)
async def test_a_pod_out_of_service_finishes_its_work_and_gets_no_more(rig, state):
    pod, running = await rig.pod(), await rig.send(request("/running"))
    seen = await pod.next()
    rig.show(pod.record, **state)
    held = await rig.hold(request("/held"))
    seen.peer.send(OK)
    assert (await running.message()).status == 200
    await rig.pod(OK)
    assert (await held.message()).status == 200
    assert pod.paths == ["/running"]


async def test_a_pod_that_starts_terminating_during_the_dial_gets_nothing(rig):
    client = await rig.hold(request())
    dying = await rig.pod(OK)
    rig.show(dying.record, terminating=True)
    await until(lambda: rig.router.held.requests)
    await rig.pod(OK)
    assert (await client.message()).status == 200
    assert dying.requests == []


async def test_requests_keep_their_turn_while_a_ready_pod_refuses_connections(rig):
    rig.show(autoscaler(container_concurrency=3))
    clients = [await rig.hold(request(f"/{n}", method="POST", body=b"%d" % n)) for n in range(5)]
    pod = await rig.pod(OK, listening=False)
    assert rig.router.held.requests == 2
    await until(lambda: rig.router.held.requests == 5)
    rig.show(autoscaler(container_concurrency=1))
    await pod.listen()
    assert [(await client.message()).status for client in clients] == [200] * 5
    assert [each.body for each in pod.requests] == [b"0", b"1", b"2", b"3", b"4"]


async def test_a_refused_connection_tries_another_pod(rig):
    await rig.pod(listening=False)
    await rig.pod(OK)
    assert [(await rig.ask(request(method="POST", body=b"x"))).status for _ in range(4)] == [200] * 4


@pytest.mark.parametrize(
    ("second", "status", "deliveries"),
    [
        pytest.param(request(), 200, 2, id="a safe request is repeated"),
        pytest.param(request(method="POST"), 502, 1, id="a POST is not"),
        pytest.param(request(body=b"x"), 502, 1, id="nor is one whose body has gone"),
    ],
)
async def test_a_pod_closes_a_pooled_connection_as_it_is_used(start, second, status, deliveries):
    rig = await start(pod_fresh_s=60)
    pod, client = await rig.pod(OK), await rig.send(request())
    await client.message()
    await pod.next()
    pod.reply = None
    client.send(second)
    (await pod.next()).peer.close()
    pod.reply = OK
    assert (await client.message()).status == status
    assert len(pod.requests) == 1 + deliveries


async def test_a_request_that_kills_a_new_connection_is_not_repeated(rig):
    pod, client = await rig.pod(), await rig.send(request())
    (await pod.next()).peer.close()
    assert (await client.message()).status == 502
    assert len(pod.requests) == 1


async def test_only_a_repeatable_request_risks_a_connection_that_has_idled(start):
    rig = await start(pod_fresh_s=0)
    pod = await rig.pod(OK)
    for method, connections in (("GET", 1), ("GET", 1), ("POST", 2)):
        await rig.ask(request(method=method))
        assert len(pod.peers) == connections


@pytest.mark.parametrize("body", [b"", bytes(100_000)], ids=["small", "no longer being read"])
@pytest.mark.parametrize("reset", [False, True])
async def test_a_held_client_that_leaves_is_noticed(rig, body, reset):
    client = await rig.hold(request("/left", method="POST", body=body))
    if reset:
        linger = struct.pack("ii", 1, 0)
        client.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    client.close()
    await until(rig.counts_are_zero)
    pod = await rig.pod(OK)
    await rig.ask(request("/stayed"))
    assert pod.paths == ["/stayed"]


@pytest.mark.parametrize("reply", [OK, b"HTTP/1.1 200 OK\r\n\r\nan endless stream"])
async def test_a_slot_stays_taken_while_the_pod_works_for_a_client_that_left(rig, reply):
    rig.show(autoscaler(container_concurrency=1))
    pod, client = await rig.pod(), await rig.send(request())
    seen = await pod.next()
    client.close()
    await until(lambda: not rig.server.connections)
    await rig.hold(request("/next"))
    seen.peer.send(reply)
    assert (await pod.next()).url == "/next"


@pytest.mark.parametrize(
    ("concurrency", "fields"), [(0, ()), (1, ("Content-Length: 9",))], ids=["no limit", "cut body"]
)
async def test_otherwise_the_pod_is_told_that_the_client_left(rig, concurrency, fields):
    rig.show(autoscaler(container_concurrency=concurrency))
    pod, client = await rig.pod(head_only=True), await rig.send(request("/", *fields))
    seen = await pod.next()
    client.close()
    assert await seen.peer.rest() == b""
    await until(rig.counts_are_zero)


async def test_the_time_out_covers_running_waiting_and_streaming(rig):
    rig.show(autoscaler(container_concurrency=2))
    pod, streaming = await rig.pod(), await rig.send(request())
    (await pod.next()).peer.send(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
    running = await rig.send(request())
    await pod.next()
    waiting = await rig.hold(request("/waiting"))
    rig.show(autoscaler(annotations={TIMEOUT_KEY: "1ns"}, container_concurrency=2))
    for client in (running, waiting):
        reply = await client.message()
        assert (reply.status, reply.body) == (504, b"activator request timeout")
    assert (await streaming.rest()).endswith(b"\r\n\r\nhalf")
    assert "/waiting" not in pod.paths
    assert rig.counts_are_zero()


@pytest.mark.parametrize(
    ("limits", "others_fit"),
    [
        ({"held_requests_per_revision": 2}, True),
        ({"held_bytes_per_revision": 2500}, True),
        ({"held_requests": 2}, False),
        ({"held_bytes": 2500}, False),
    ],
    ids=str,
)
async def test_past_a_bound_comes_a_503(start, limits, others_fit):
    rig = await start(**limits)
    rig.show(autoscaler(OTHER))
    upload, other_upload = (request(method="POST", host=host, body=bytes(1000)) for host in ("app", "other"))
    held = [await rig.hold(upload) for _ in range(2)]
    refused = await rig.ask(upload)
    assert (refused.status, refused["retry-after"]) == (503, ["1"])
    if others_fit:
        await rig.hold(other_upload)
    else:
        assert (await rig.ask(other_upload)).status == 503
    await rig.pod(OK, deployment=OTHER)
    assert (await rig.ask(other_upload)).status == 200
    await rig.pod(OK)
    assert [(await client.message()).status for client in held] == [200, 200]


async def test_a_body_that_arrives_later_counts_as_held(start):
    rig = await start(held_bytes_per_revision=500)
    client = await rig.hold(request("/", "Content-Length: 1000"))
    assert (await client.send(bytes(1000)).message()).status == 503


async def test_a_large_upload_is_held_in_little_memory_and_arrives_whole(start):
    rig, body = await start(held_bytes_per_revision=2**19), bytes(range(256)) * 2**14
    client = await rig.hold(request(method="POST", body=body))
    await until(lambda: rig.router.held.bytes >= 2**16)
    pod = await rig.pod(OK)
    assert (await client.message()).status == 200
    assert pod.requests[0].body == body


async def test_thousands_of_pipelined_refusals_are_all_answered(start):
    rig = await start(held_requests_per_revision=0)
    client = await rig.send(request(method="HEAD") * 3000 + request("/", "Connection: close", method="HEAD"))
    assert (await client.rest()).count(b"HTTP/1.1 503") == 3001


async def test_an_ignored_path_is_served_but_is_no_load(rig):
    rig.show(autoscaler(annotations={IGNORE_PATHS_KEY: "/metrics"}))
    assert (await rig.ask(request("/metrics?format=text"))).status == 503
    await rig.pod(OK)
    assert (await rig.ask(request("/metrics"))).status == 200
    assert rig.router.revisions[APP].meter is None
    await rig.ask(request("/metrics/more"))
    assert rig.router.revisions[APP].meter


async def test_an_ignored_path_waits_for_a_slot_but_not_for_a_pod(rig):
    rig.show(autoscaler(annotations={IGNORE_PATHS_KEY: "/metrics"}, container_concurrency=1))
    pod = await rig.pod()
    await rig.send(request())
    await pod.next()
    client = await rig.hold(request("/metrics"))
    assert rig.router.revisions[APP].waiting == 0
    rig.delete(pod.record)
    assert (await client.message()).status == 503


async def test_draining_serves_on_and_ends_after_the_last_reply(start):
    rig = await start(shutdown_quiet_s=0.01)
    held = await rig.hold(request())
    drain = asyncio.create_task(rig.server.drain())
    late = await rig.hold(request())
    assert not (await asyncio.wait([drain], timeout=0.2))[0]
    await rig.pod(OK)
    for client in (held, late):
        reply = await client.message()
        assert (reply.status, reply["connection"]) == (200, ["close"])
    await asyncio.wait_for(drain, 10)


async def test_a_backlog_is_paced_so_that_a_later_pod_shares_it(rig):
    for _ in range(300):
        await rig.send(request())
    await until(lambda: rig.router.held.requests == 300)
    later, first = await rig.pod(ready=False, was_ready=False), await rig.pod()
    await until(lambda: len(first.requests) >= 50)
    assert len(first.requests) == 50
    rig.show(later.record, ready=True)
    await until(lambda: len(first.requests) + len(later.requests) == 300)
    assert abs(len(first.requests) - len(later.requests)) <= 1


async def test_a_flood_of_clients_that_give_up_stays_bounded_and_starves_nobody(start):
    rig = await start(held_requests_per_revision=20)
    rig.show(autoscaler(container_concurrency=2))
    rig.show(autoscaler(other := Key("ns", "other")))
    await rig.pod()
    await rig.pod(OK, deployment=other)
    for _ in range(3):
        clients = [await rig.send(request(method="POST", body=bytes(5000))) for _ in range(60)]
        assert (await clients[-1].message()).status == 503
        assert rig.router.held.requests == 20
        assert (await rig.ask(request(host="other.ns"))).status == 200
        for client in clients:
            client.close()
        await until(lambda: not rig.router.held.bytes)


@pytest.mark.parametrize("connect_timeout_s", [0.5, 600])
async def test_the_pause_before_a_late_pod_is_tried_again_does_not_follow_the_connect_timeout(start, connect_timeout_s):
    rig = await start(connect_timeout_s=connect_timeout_s)
    pod, client = await rig.pod(OK, listening=False), await rig.send(request())
    await until(lambda: rig.router.held.requests)
    await pod.listen()
    assert (await client.message()).status == 200


async def test_a_pause_of_the_activator_is_not_taken_for_a_pod_that_does_not_accept(start, monkeypatch):
    rig = await start(connect_timeout_s=2)
    connect, pauses_s = Dialer.connect, [2.1]

    async def pausing(*arguments, **options):
        if pauses_s:
            asyncio.get_running_loop().call_soon(time.sleep, pauses_s.pop())
        await connect(*arguments, **options)

    monkeypatch.setattr(Dialer, "connect", pausing)
    pod = await rig.pod(OK)
    assert (await rig.ask(request())).status == 200
    # A pod that was taken out of use would have had a probe's connection, and then another for the request.
    assert len(pod.peers) == 1
