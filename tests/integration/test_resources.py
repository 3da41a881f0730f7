"""CPU, memory and job sizes, from the pods' real processes and through the real API server."""

import asyncio

import pytest

from autoscaler.kube.resources import CONFIG_MAPS, PODS
from autoscaler.kube.sizing import MIB
from tests.integration.rig import SYSTEM, example, until


async def test_cpu_and_memory_scale_out_and_keep_zero(rig):
    async def follows(name, on, off, settings=None, **options):
        app = await rig.deploy(
            name, {"max-scale": 2, **(settings or {})}, resources={"requests": {"cpu": "100m"}}, **options
        )
        pod = await app.call(**on)
        await app.load(1, ms=500)
        await until(lambda: app.replicas == 2)
        await app.instruct(pod, **off)
        await app.load(0)
        await until(lambda: app.replicas == 0, 60)
        assert await app.call()

    await asyncio.gather(
        follows("cpu", {"burn": 40}, {"burn": 0}, policy=example("cpu")),
        follows("memory", {"mib": 200}, {"mib": 200}, policy=example("memory")),
        follows("annotated", {"mib": 200}, {"mib": 0}, {"metric": "memory", "target": 100}),
    )


async def test_jobs_scale_by_size_and_stay_within_the_budget(rig):
    app = await rig.deploy(policy=example("job-size"))
    await sized(app)
    assert len(set(await asyncio.gather(*(app.call(headers={"X-Rows": "1000"}, ms=1000) for _ in range(20))))) == 1
    assert len(set(await asyncio.gather(*(app.call(headers={"X-Rows": "90000"}, ms=6000) for _ in range(3))))) == 3
    assert not app.failures


async def sized(app):
    """Until the activator refuses what it could not before."""
    while await app.call(headers={"X-Rows": "many"}):
        await asyncio.sleep(0.05)
    assert app.failures.pop().startswith("400 X-Rows is 'many'")


@pytest.fixture
async def growing(rig):
    config = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "podtide-config"},
        "data": {"memory-ceiling": "400Gi"},
    }
    await rig.api.apply(CONFIG_MAPS.path(SYSTEM, "podtide-config"), config)

    async def deploy(name, resources):
        app = await rig.running(1, name, policy=example("memory-to-fit"), resources=resources)
        await until(lambda: not app.condition("SettingsValid") and "ceiling" in str(app.status.get("annotations")))
        await sized(app)
        return app, app.ready[0]

    return deploy


async def test_a_pod_grows_before_its_job_keeps_its_class_and_shrinks_when_idle(growing):
    async def grows(name, resources, qos_class):
        app, pod = await growing(name, resources)
        assert await app.call(headers={"X-Rows": "1000"}) == pod
        assert not app.events("Resized")
        job = app.rig.start(app.call(headers={"X-Rows": str(448 * 1024)}, ms=1000))
        await until(lambda: app.pods[pod].memory.actual == 512 * MIB)
        assert (await job, app.pods[pod].qos_class) == (pod, qos_class)
        await until(lambda: app.pods[pod].memory.actual == 128 * MIB)
        assert {write.account for write in app.writes()} == {"controller"}

    await asyncio.gather(
        grows("guaranteed", {"limits": {"cpu": "1", "memory": "128Mi"}}, "Guaranteed"),
        grows("burstable", {"limits": {"cpu": "1", "memory": "128Mi"}, "requests": {"memory": "100Mi"}}, "Burstable"),
    )


async def test_a_resize_that_cannot_be_done_is_named_in_an_event_and_a_503(rig, growing):
    async def fails(name, resources, gib, cause):
        app, pod = await growing(name, resources)
        if cause == "Deferred":
            container = {
                "name": "app",
                "image": "none",
                "command": ["sleep", "600"],
                "resources": {"requests": {"memory": "200Gi"}},
            }
            spec = {"nodeName": app.pods[pod].node, "terminationGracePeriodSeconds": 0, "containers": [container]}
            await rig.api.create(PODS.path(rig.namespace), {"metadata": {"name": "large"}, "spec": spec})
        assert not await app.call(headers={"X-Rows": str(gib * MIB)})
        assert app.failures[0].startswith("503 no pod could grow")
        assert cause in app.failures[0]
        await until(lambda: any(cause in event["message"] for event in app.events("ResizeFailed")))
        assert app.pods[pod].memory.wanted <= 128 * MIB
        assert await app.call()

    some = {"limits": {"memory": "128Mi"}}
    try:
        await asyncio.gather(
            fails("huge", some, 300, "Infeasible"),
            fails("crowded", some, 100, "Deferred"),
            fails("bare", {}, 1, "Unsupported"),
        )
    finally:
        await rig.api.delete(PODS.path(rig.namespace, "large"))
