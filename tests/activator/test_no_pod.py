"""Requests that do not wait for a pod: health checks, and those for which none will come."""

import pytest

from activator.queue import no_pod
from autoscaler.kube.podautoscalers import CLASS_KEY, HEALTH_PATHS_KEY, IGNORE_PATHS_KEY, PAUSED_KEY, TIMEOUT_KEY
from tests.activator.frames import client_of
from tests.activator.rig import APP, OK, autoscaler, request, until

HEALTH = {HEALTH_PATHS_KEY: "/ready, /live", IGNORE_PATHS_KEY: "/live, /metrics"}
PAUSED = {PAUSED_KEY: "True"}


@pytest.mark.parametrize("others", [{}, PAUSED])
async def test_a_health_check_gets_a_200_at_zero_and_wakes_nothing(rig, others):
    rig.show(autoscaler(annotations=HEALTH | others))
    paths = ("/ready", "/live?full=1", "/metrics")
    assert [(await rig.ask(request(path))).status for path in paths] == [200, 200, 503]
    client = await client_of(rig)
    assert (await client.whole(client.request("/ready", method="GET"))).fields[":status"] == "200"
    assert rig.router.revisions[APP].meter is None


async def test_a_pod_answers_health_checks_itself_and_they_are_no_load(rig):
    rig.show(autoscaler(annotations=HEALTH))
    await rig.pod(b"HTTP/1.1 500 Ill\r\nContent-Length: 0\r\n\r\n")
    assert (await rig.ask(request("/ready"))).status == 500
    assert rig.router.revisions[APP].meter is None


async def test_a_health_check_gets_a_200_if_its_pod_turns_out_to_be_gone(rig):
    rig.show(autoscaler(annotations=HEALTH))
    await rig.pod(listening=False)
    assert (await rig.ask(request("/ready"))).status == 200
    assert rig.router.revisions[APP].meter is None


async def test_a_health_check_gets_a_200_at_once_while_every_slot_is_taken(rig):
    rig.show(autoscaler(annotations=HEALTH, container_concurrency=1))
    pod = await rig.pod()
    busy, running = await rig.send(request("/long")), await pod.next()
    ignored = await rig.hold(request("/metrics"))
    assert [(await rig.ask(request(path))).status for path in ("/ready", "/live")] == [200, 200]
    client = await client_of(rig)
    assert (await client.whole(client.request("/ready", method="GET"))).fields[":status"] == "200"
    # Nothing was sent beyond the limit, where a queue-proxy would make it wait.
    assert (pod.paths, rig.router.revisions[APP].meter.in_flight) == (["/long"], 1)
    pod.reply = OK
    running.peer.send(OK)
    assert [(await each.message()).status for each in (busy, ignored)] == [200, 200]
    await until(rig.counts_are_zero)


async def test_a_health_check_whose_pod_is_gone_does_not_wait_for_a_busy_one(rig):
    rig.show(autoscaler(annotations=HEALTH, container_concurrency=1))
    pod = await rig.pod()
    await rig.send(request("/long"))
    await pod.next()
    await rig.pod(listening=False)
    assert ((await rig.ask(request("/ready"))).status, pod.paths) == (200, ["/long"])


async def test_pausing_at_zero_refuses_waiting_and_new_requests_until_it_ends(rig):
    waiting = await rig.hold(request())
    rig.show(autoscaler(annotations=PAUSED))
    client = await client_of(rig)
    for reply in (await waiting.message(), await rig.ask(request())):
        assert (reply.status, b"podtide.dev/paused" in reply.body) == (503, True)
    assert (await client.whole(client.request())).fields[":status"] == "503"
    rig.show(autoscaler(annotations={PAUSED_KEY: "false"}))
    await rig.hold(request())


async def test_a_paused_revision_serves_and_waits_for_its_pods_until_the_last_goes(rig):
    rig.show(autoscaler(annotations=PAUSED))
    pod = await rig.pod(OK, ready=False, was_ready=False)
    client = await rig.hold(request())
    rig.show(pod.record, ready=True)
    assert (await client.message()).status == 200
    rig.show(pod.record)
    client = await rig.hold(request())
    rig.show(pod.record, terminating=True)
    assert (await client.message()).status == 503


async def test_another_class_is_not_paused(rig):
    rig.show(autoscaler(annotations={**PAUSED, CLASS_KEY: "kpa.autoscaling.knative.dev"}))
    await rig.hold(request())


@pytest.mark.parametrize(("situation", "status"), [("alone", 503), ("replaced", 504), ("busy", 504)])
async def test_an_only_pod_that_stays_unready_gives_an_error_unless_a_pod_may_come(rig, monkeypatch, situation, status):
    monkeypatch.setattr(no_pod, "REPLACEMENT_WAIT_S", 0)
    pod = await rig.pod()
    if situation == "busy":
        pod.reply = OK
        await rig.ask(request())
        # A request of another activator's, since one of its own would end at the time-out below.
        rig.router.revisions[APP].backends.set_peer_running({pod.record.uid: 1})
    elif situation == "replaced":
        await rig.pod(ready=False, was_ready=False)
    if status == 504:
        rig.show(autoscaler(annotations={TIMEOUT_KEY: "500ms"}))
    rig.show(pod.record, ready=False)
    reply = await rig.ask(request())
    assert (reply.status, b"has turned unready" in reply.body) == (status, status == 503)
    await until(rig.counts_are_zero)
