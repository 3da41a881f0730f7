"""Several real activators, and their restarts, under load."""

import asyncio

from tests.integration.activator_metrics import served_by_each
from tests.integration.activator_restart import deploy_revisions, restart_under_load
from tests.integration.rig import ACTIVATOR_AUTOSCALER, throughout, until


async def test_every_pod_is_used_as_activators_and_pods_come_and_go(rig):
    app = await rig.running(5, container_concurrency=1)
    await app.scale_to(5)

    async def all_at_once(pods):
        """With one pod idle, some request would have to wait for another to end."""
        await until(lambda: len(app.ready) == len(app.pods) == pods)
        assert sorted(await asyncio.gather(*(app.call(ms=1500) for _ in range(pods)))) == app.ready

    async with rig.scaled("activator", 3):
        await all_at_once(5)
        await app.scale_to(2)
        await all_at_once(2)
    await all_at_once(2)


async def test_a_large_limited_revision_spreads_over_activators_that_come_and_go(rig):
    app = await rig.running(9, container_concurrency=1)
    await app.scale_to(9)
    await app.load(12, ms=100)
    async with rig.scaled("activator", 3):
        await until(lambda: len(app.routed) == 3)
        async with asyncio.timeout(90):
            while not all((await served_by_each(app)).values()):
                await asyncio.sleep(0.2)
    await app.load(0)
    assert not app.failures


async def test_the_activators_count_is_left_to_an_autoscaler_that_reads_their_cpu(rig):
    async with asyncio.timeout(90):
        while True:
            conditions = (await rig.api.get(ACTIVATOR_AUTOSCALER))["status"].get("conditions", ())
            if ("ScalingActive", "True") in ((each["type"], each["status"]) for each in conditions):
                break
            await asyncio.sleep(0.5)


async def test_a_rolling_restart_under_load_loses_nothing(rig):
    limited, free = await asyncio.gather(rig.running(2, "limited", container_concurrency=1), rig.running(1, "free"))
    await limited.scale_to(2)
    for app in (limited, free):
        await app.load(4, ms=50)
    old = {pod.uid for pod in rig.podtide("activator")}
    await asyncio.to_thread(rig.sandbox.kubectl, "-n", "podtide-system", "rollout", "restart", "deployment/activator")
    await until(lambda: old.isdisjoint(pod.uid for pod in rig.system_pods.all()), 90)
    for app in (limited, free):
        await until(lambda app=app: len(app.answered_by) > 50)
        await app.load(0)
        assert not app.failures


async def test_no_slice_of_many_revisions_names_an_activator_that_has_exited(rig):
    paths = await deploy_revisions(rig, 12, with_pods=2, timeout_s=90)
    outcome = await restart_under_load(rig, paths, rate=100, timeout_s=120)
    assert not outcome.failures
    assert list(outcome.stale_slices.values()) == [0, 0]


async def test_warm_traffic_flows_and_a_cold_request_waits_while_the_controller_is_away(rig):
    warm, cold = await asyncio.gather(rig.running(1, "warm"), rig.deploy("cold"))
    await warm.load(2)
    activators = rig.podtide("activator")
    async with rig.scaled("controller", 0):
        request, answered = rig.start(cold.call()), len(warm.answered_by)
        await throughout(lambda: rig.podtide("activator") == activators and not request.done(), 7)
        await until(lambda: len(warm.answered_by) > answered + 20)
    assert await request
    assert not warm.failures
