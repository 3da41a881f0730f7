"""Objects as large as the API server takes."""

import asyncio
from contextlib import suppress

from autoscaler.kube import resources
from tests.faults.scene import GUARDED
from tests.integration.rig import until

# The API server writes each of these characters as six.
HUGE = ["<" * 100_000] * 8


async def test_a_huge_pod_is_served_and_protected_and_nothing_restarts(rig):
    def runs():
        return {pod.uid: pod.app_instance for pod in rig.podtide("controller") + rig.podtide("activator")}

    before = runs()
    deployment, autoscaler = rig.manifests("huge", policy=GUARDED, env={f"PAGE{n}": v for n, v in enumerate(HUGE)})
    app = await rig.create(deployment, autoscaler)
    await app.reachable()
    pod = await app.call(background=600)
    await until(lambda: app.ready == [pod])
    # The ReplicaSet's deletion comes to the webhook with the whole pod.
    # If the API server is too slow to write such a pod, the webhook refuses instead, and the count is put back.
    async with asyncio.timeout(200):
        while not app.pods[pod].detached:
            await rig.api.patch(resources.DEPLOYMENTS.path(*app.key, "scale"), {"spec": {"replicas": 0}})
            with suppress(AssertionError):
                await until(lambda: app.pods[pod].detached, 20)
    assert await (await rig.deploy("bystander")).call()
    assert runs() == before
