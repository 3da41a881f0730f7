"""Standby through the real API server's resize, with real activators and an app that fails requests while it sleeps."""

import asyncio

from tests.integration.rig import until

WITH_CALLS = "standby: {sleep: {port: 8080}, wake: {port: 8080}}"
GUARANTEED = {"limits": {"cpu": "500m", "memory": "128Mi"}}


async def test_pods_go_on_standby_and_wake_under_traffic_with_no_failed_request(rig):
    async def cycles(name, policy, resources, small):
        def cpu():
            return sorted((pod.cpu[0].actual_request, bool(pod.standby)) for pod in app.pods.values())

        settings = {"target": 1, "max-scale": 2, "initial-scale": 2, "min-scale": 1}
        app = await rig.deploy(name, settings, policy=policy, resources=resources, container_concurrency=1)
        await app.load(1, ms=50)
        await until(lambda: cpu() == [(small, True), (500, False)])
        await app.load(4, ms=50)
        await until(lambda: cpu() == [(500, False)] * 2)
        since = len(app.answered_by)
        await until(lambda: len(set(app.answered_by[since:])) == 2)
        await app.load(0)
        assert not app.failures

    await asyncio.gather(
        cycles("open", "standby: {}", {"requests": {"cpu": "500m"}}, 10), cycles("closed", WITH_CALLS, GUARANTEED, 50)
    )
