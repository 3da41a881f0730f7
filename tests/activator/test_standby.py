"""Standby pods: a closed one gets no request, and an open one those that no awake pod has room for."""

import pytest

from activator.pods.backends import Lapse
from activator.queue import no_pod, ramp
from autoscaler.kube.removals import AppCall, Cpu, Standby, read_standby
from autoscaler.kube.sizing import Sizing
from decider.value import replace
from tests.activator.group import group_of
from tests.activator.rig import APP, OK, autoscaler, request, until

OPEN = Standby(
    autoscaler="app", cpu={"app": Cpu(500, 10, limit_too=False)}, wake=None, app_instance="", earlier_cost=None
)
CLOSED = {
    "a call to wake": replace(OPEN, wake=AppCall("POST", 8081, "/wake")),
    "a shrunk limit": replace(OPEN, cpu={"app": Cpu(500, 50, limit_too=True)}),
    "an annotation that cannot be read": read_standby({Standby.KEY: "{"}),
}
PATHS = {"podtide.dev/health-paths": "/health", "podtide.dev/ignore-paths": "/metrics"}


async def send_each(rig, pods, *requests):
    """Returns once each has reached a pod."""
    for data in requests:
        before = sum(len(pod.requests) for pod in pods)
        await rig.send(data)
        await until(lambda: sum(len(pod.requests) for pod in pods) > before)  # noqa: B023


@pytest.mark.parametrize("note", CLOSED.values(), ids=CLOSED)
async def test_a_closed_pod_gets_no_request_until_it_is_woken_whatever_lapses(rig, note):
    pod = await rig.pod(OK, standby=note)
    client = await rig.hold(request())
    backends = rig.router.revisions[APP].backends
    backends.cordon({pod.record.uid: 1})
    backends.set_lapse(Lapse.ALL)
    assert (backends.any_open, backends.take_pod(pod.record.uid)) == (False, None)
    backends.cordon({})
    rig.show(pod.record, standby=None)
    assert (await client.message()).status == 200


async def test_the_open_pod_with_the_lowest_uid_serves_while_no_controller_runs(rig):
    pods = [await rig.pod(OK, uid=uid, standby=OPEN) for uid in "cab"]
    assert [(await rig.ask(request())).status for _ in range(3)] == [200] * 3
    assert [len(pod.requests) for pod in pods] == [0, 3, 0]


async def test_the_controller_hears_of_the_pod_though_its_request_has_ended(rig, monkeypatch):
    controller, pod = await rig.controller(), await rig.pod(OK, standby=OPEN)
    with monkeypatch.context() as held_back:
        held_back.setattr("activator.link.reporter.Reporter._send_updates", lambda _: None)
        held_back.setattr("activator.link.reporter.Reporter.report", lambda *_: None)
        await rig.ask(request())
        await until(rig.counts_are_zero)
    await until(lambda: any(pod.record.uid in each.demand.running_by_pod for each in controller.entries()))
    await controller.sees(running=0, running_by_pod={})


async def test_using_one_is_reported_without_waiting_for_the_next_report(rig, monkeypatch):
    monkeypatch.setattr("activator.link.reporter.Reporter.report", lambda *_: None)
    rig.show(autoscaler(container_concurrency=1))
    controller, pods = await rig.controller(), [await rig.pod(uid="z"), await rig.pod(uid="a", standby=OPEN)]
    await send_each(rig, pods, request())
    await controller.sees(running_by_pod={"z": 1})
    await send_each(rig, pods, request())
    await controller.sees(running_by_pod={"z": 1, "a": 1})


async def test_awake_slots_come_first_and_then_one_standby_pod_is_filled_at_a_time(rig):
    rig.show(autoscaler(container_concurrency=2))
    pods = [await rig.pod(uid="z"), await rig.pod(uid="b", standby=OPEN)]
    await send_each(rig, pods, *(request(f"/{number}") for number in range(3)))
    pods.append(await rig.pod(uid="a", standby=OPEN))
    await send_each(rig, pods, *(request(f"/{number}") for number in range(3, 6)))
    assert [pod.paths for pod in pods] == [["/0", "/1"], ["/2", "/3"], ["/4", "/5"]]
    await rig.hold(request("/6"))
    # Waking frees no slot.
    rig.show(pods[1].record, standby=None)
    assert rig.router.held.requests == 1
    pods[2].requests[0].peer.send(OK)
    await until(lambda: "/6" in pods[2].paths)


async def test_with_no_limit_it_is_used_only_while_no_awake_pod_is(rig):
    awake, resting = await rig.pod(), await rig.pod(standby=OPEN)
    await send_each(rig, (awake, resting), request(), request(), request())
    rig.show(awake.record, ready=False)
    await send_each(rig, (awake, resting), request())
    assert (len(awake.requests), len(resting.requests)) == (3, 1)


async def test_a_backlog_ramps_up_on_standby_pods_too(rig, monkeypatch):
    monkeypatch.setattr(ramp, "FIRST_LIMIT", 1)
    for _ in range(4):
        await rig.hold(request())
    pod = await rig.pod(standby=OPEN)
    await until(lambda: len(pod.requests) == 4)


async def test_an_unready_or_cordoned_one_is_passed_over_until_its_cordon_lapses(rig):
    await rig.pod(OK, uid="a", standby=OPEN, ready=False, has_queue_proxy=True)
    controller, pod = await rig.controller(), await rig.pod(OK, uid="b", standby=OPEN)
    await controller.cordon({"b": 1})
    await controller.sees(drained=[1])
    client = await rig.hold(request())
    rig.router.revisions[APP].set_lapse(Lapse.ALL)
    assert ((await client.message()).status, len(pod.requests)) == (200, 1)


async def test_the_next_stands_in_for_one_that_refuses_connections(rig):
    await rig.pod(listening=False, uid="a", standby=OPEN)
    await rig.pod(OK, uid="b", standby=OPEN)
    assert (await rig.ask(request())).status == 200


async def test_health_and_ignored_paths_find_no_pod(rig):
    rig.show(autoscaler(annotations=PATHS))
    pod = await rig.pod(OK, standby=OPEN)
    assert [(await rig.ask(request(path))).status for path in ("/health", "/metrics")] == [200, 503]
    assert (pod.requests, rig.router.revisions[APP].meter) == ([], None)


async def test_an_ignored_path_waits_for_an_awake_pod_and_keeps_no_request_from_a_standby_one(rig):
    rig.show(autoscaler(annotations=PATHS, container_concurrency=1))
    pods = [await rig.pod(), await rig.pod(standby=OPEN)]
    await send_each(rig, pods, request("/1"))
    assert (await rig.ask(request("/health"))).status == 200
    await rig.hold(request("/metrics"))
    await send_each(rig, pods, request("/2"))
    assert [pod.paths for pod in pods] == [["/1"], ["/2"]]


async def test_a_sleeping_app_that_is_unready_is_waited_for(rig, monkeypatch):
    monkeypatch.setattr(no_pod, "REPLACEMENT_WAIT_S", 0)
    pod = await rig.pod(OK, standby=CLOSED["a call to wake"], ready=False)
    client = await rig.hold(request())
    for now in (1, 2):
        rig.router.revisions[APP].expire(now)
    rig.show(pod.record, standby=None, ready=True)
    assert (await client.message()).status == 200


async def test_a_job_goes_to_one_when_it_fits_in_no_awake_pod(rig):
    rig.show(autoscaler(sizing=Sizing("X-Rows", budget=100)))
    pods = [await rig.pod(), await rig.pod(uid="a", standby=OPEN), await rig.pod(uid="b", standby=OPEN)]
    await send_each(rig, pods, *(request(f"/{rows}", f"x-rows: {rows}") for rows in (60, 50, 40, 30, 70)))
    assert [pod.paths for pod in pods] == [["/60", "/40"], ["/50", "/30"], ["/70"]]


async def test_several_activators_keep_the_limit_and_a_follower_sends_its_own_request(start):
    group = await group_of(start, "abc")
    await group.open_channels()
    leader, *followers = group.rigs
    pods = [await leader.pod(uid=uid, standby=OPEN) for uid in "ab"]
    for pod in pods:
        group.show(pod.record)
    for number, follower in enumerate(followers):
        await send_each(follower, pods, request(f"/{number}"))
    await followers[0].send(request("/2"))
    await until(lambda: leader.router.held.requests == 1)
    assert ([pod.paths for pod in pods], leader.server.requests) == ([["/0"], ["/1"]], 0)
    assert leader.router.revisions[APP].backends.load_by_pod() == {"a": 1, "b": 1}
    for rig in followers:
        await rig.stack.aclose()
