"""Cordons that no controller confirms."""

import time

import pytest

from activator.metrics import Metrics
from autoscaler.kube.removals import COST_KEY, LOWEST_COST
from autoscaler.wire.placement import shard_of
from tests.activator.rig import APP, OK, request, until

SHARD = shard_of(APP)


@pytest.fixture
def passes(rig, monkeypatch):
    """Moves the router's clock on, and returns once the router has acted on that."""
    skipped_s, readings = 0, 0

    def clock():
        nonlocal readings
        readings += 1
        return time.monotonic() + skipped_s

    async def skip(seconds):
        nonlocal skipped_s
        skipped_s += seconds
        before = readings
        await until(lambda: readings > before)

    monkeypatch.setattr("activator.routing.router.monotonic", clock)
    return skip


async def cordoned(rig, confirmed=True, **changes):
    controller, pod = await rig.controller(), await rig.pod(OK, **changes)
    await controller.cordon({pod.record.uid: 1}, confirmed=confirmed)
    await controller.sees(drained=[1])
    return controller, pod


def lapses(rig):
    (family,) = (each for each in Metrics(rig.activator).collect() if each.name == "podtide_activator_cordon_lapses")
    return family.samples[0].value


@pytest.mark.parametrize("confirmed", [True, False], ids=["confirmed once", "from a controller with no valid Lease"])
async def test_waiting_requests_reach_the_last_pod_when_its_cordon_lapses(rig, passes, caplog, confirmed):
    controller, pod = await cordoned(rig, confirmed)
    client = await rig.hold(request())
    await passes(5)
    assert (pod.requests, lapses(rig)) == ([], 0)
    await passes(5)
    assert (await client.message()).status == 200
    await controller.sees(drained=[], running=0, waiting=0)
    await passes(70)
    assert (lapses(rig), caplog.text.count("no controller confirms the cordons of ns/app")) == (1, 1)


async def test_a_confirmation_ends_the_lapse_and_the_next_one_counts_again(rig, passes):
    controller, _ = await cordoned(rig)
    await passes(10)
    await controller.sees(drained=[])
    await controller.cordon(None, confirmed=True)
    await controller.sees(drained=[1])
    client = await rig.hold(request())
    await passes(10)
    assert ((await client.message()).status, lapses(rig)) == (200, 2)


async def test_a_lapsed_pod_is_used_only_while_there_is_no_other(rig, passes):
    _, pod = await cordoned(rig)
    other = await rig.pod(OK)
    await passes(10)
    for path in ("/1", "/2"):
        await rig.ask(request(path))
    rig.show(other.record, ready=False)
    await rig.ask(request("/3"))
    rig.show(other.record)
    for path in ("/4", "/5"):
        await rig.ask(request(path))
    assert (pod.paths, other.paths) == (["/3"], ["/1", "/2", "/4", "/5"])


async def test_a_lapsed_pod_stands_in_for_one_that_refuses_connections(rig, passes):
    await cordoned(rig)
    await rig.pod(listening=False)
    await passes(10)
    assert (await rig.ask(request())).status == 200


@pytest.mark.parametrize("marked", [{"annotations": {COST_KEY: LOWEST_COST}}, {"detached": True}], ids=str)
async def test_a_pod_that_is_about_to_go_waits_until_no_late_write_can_remove_it(rig, passes, marked):
    controller, pod = await cordoned(rig, **marked)
    client = await rig.hold(request())
    await passes(60)
    await controller.sees(drained=[1], waiting=1)
    assert (pod.requests, lapses(rig)) == ([], 0)
    await passes(10)
    assert ((await client.message()).status, lapses(rig)) == (200, 1)


async def test_a_cordon_made_during_a_lapse_is_not_acknowledged(rig, passes):
    controller, pod = await cordoned(rig)
    await passes(10)
    await controller.cordon({pod.record.uid: 2}, confirmed=False)
    await until(lambda: rig.router.revisions[APP].backends.cordons == {pod.record.uid: 2})
    assert (await rig.ask(request())).status == 200
    assert not any(2 in entry.demand.drained for entry in controller.entries())


@pytest.mark.parametrize("epochs", [{SHARD: 0}, {SHARD + 1: 9}], ids=["a former holder", "another shard's holder"])
async def test_only_the_shards_holder_confirms(rig, passes, epochs):
    await cordoned(rig)
    await passes(10)
    rig.router.cordon({}, epochs, complete=False, confirmed=True)
    assert rig.router.revisions[APP].backends.any_usable
