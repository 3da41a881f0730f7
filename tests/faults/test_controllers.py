"""Controllers that come, go, die and stall."""

import signal
import time
from contextlib import asynccontextmanager, nullcontext

import pytest

from autoscaler.controller.deletion_costs import has_lowest_cost
from autoscaler.kube.resources import DEPLOYMENTS, PODS
from tests.faults.scene import names, paused, under_traffic
from tests.integration.rig import SYSTEM, throughout, until
from tests.integration.shards import balanced, holders, owner


async def test_each_added_controller_takes_its_share(rig):
    async with under_traffic(rig):
        async with rig.scaled("controller", 3):
            await balanced(rig, 3)
        await balanced(rig)


async def test_a_clean_shutdown_hands_over_without_waiting_for_the_lease(rig):
    async with under_traffic(rig) as app:
        await balanced(rig)
        old, logged = owner(app), rig.sandbox.podtide_logs(10**6).count("taking for dead")
        await rig.api.delete(PODS.path(SYSTEM, old))
        await until(lambda: len(holders(rig)) == 16 and old not in holders(rig).values())
        assert rig.sandbox.podtide_logs(10**6).count("taking for dead") == logged


@pytest.mark.parametrize("midway", [False, True], ids=["steady", "in a scale-down"])
@pytest.mark.parametrize("how", ["killed", "paused"])
async def test_the_owner_stops_without_a_word(rig, how, midway):
    async with under_traffic(rig) as app:
        await balanced(rig)
        old = owner(app)
        async with scaling_down(app) if midway else nullcontext():
            rig.sandbox.signal_pod(SYSTEM, old, signal.SIGKILL if how == "killed" else signal.SIGSTOP)
        if how == "killed":
            await throughout(lambda: app.replicas == 3 or midway, 5)
        else:
            await outlive_its_lease(app, old)


@asynccontextmanager
async def scaling_down(app):
    """The victims have their costs. The count is refused meanwhile, or it would follow within a second."""
    scale = DEPLOYMENTS.path(*app.deployment_key, "scale")
    async with app.rig.refusing("deployments/scale", lambda: app.rig.api.patch(scale, {"spec": {"replicas": 3}})):
        await app.scale_to(1)
        await until(lambda: any(map(has_lowest_cost, app.pods.values())))
        yield


async def outlive_its_lease(app, old):
    rig = app.rig
    with paused(rig, old):
        # The victims begin to work, so the count that the old owner is about to write is now wrong.
        for pod in app.ready:
            await app.instruct(pod, background=600)
        await until(lambda: owner(app) not in (old, None))
        await until(lambda: not any(map(has_lowest_cost, app.pods.values())))
        resumed_at = time.time()
    await throughout(lambda: len(app.pods) == 3, 4)
    assert not app.scaling_writes(resumed_at)
    for pod in app.pods.keys() - {app.worker}:
        await app.instruct(pod, background=0)


async def test_a_request_wakes_its_revision_while_the_owner_is_stalled(rig):
    app = await rig.deploy()
    await balanced(rig)
    with paused(rig, owner(app)):
        assert await app.call()
    await balanced(rig)
    assert len(names(rig, "controller")) == 2
