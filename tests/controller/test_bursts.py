"""The controller's count for a burst, with the test as the activator's queue."""

import asyncio
import json

import pytest

from autoscaler.wire import link_pb2
from tests.controller.rig import until

START_S = 5


async def burst(rig, *, profile, pods, measured_s, service_s, requests=1000, seconds=16):
    """Return the app, and its count in each second."""
    settings = {"window": "60s", "target-utilization-percentage": 70, "podtide.dev/profile": profile}
    app = rig.app("app", settings | {"min-scale": pods, "initial-scale": 1}, pods=pods, container_concurrency=1)
    await rig.start()
    app.revision.traffic.service_time_s, counts = measured_s, []
    for _ in range(seconds):
        while len(counts) >= START_S and len(app.pods) < counts[-START_S]:
            app.add_pod()
        ready = len(app.pods)
        finished = min(requests, int(ready / service_s)) if service_s < 1 else 0
        requests -= finished
        service = link_pb2.Demand().service
        if finished:
            service.counts[0], service.seconds = finished, finished * service_s
        running = min(requests, ready)
        app.load, app.demand = requests, {"waiting": requests - running, "running": running, "service": service}
        await asyncio.sleep(1)
        counts.append(app.replicas)
    return app, counts


@pytest.mark.parametrize(
    ("profile", "pods", "measured_s"),
    [("default", 0, None), ("default", 0, 0.13), ("default", 2, None), ("predictive", 2, 0.13)],
)
async def test_short_requests_do_not_flood_the_cluster(rig, profile, pods, measured_s):
    app, counts = await burst(rig, profile=profile, pods=pods, measured_s=measured_s, service_s=0.13)
    assert 50 <= max(counts) <= 150
    assert not app.load
    assert "waiting for a busy pod" in json.dumps(await app.ask("ask-why"))


@pytest.mark.parametrize("measured_s", [None, 0.13])
async def test_requests_that_turn_out_long_get_a_pod_each(rig, measured_s):
    app, counts = await burst(
        rig, profile="default", pods=0, measured_s=measured_s, service_s=60, requests=200, seconds=START_S + 1
    )
    assert max(counts) < 100
    await until(lambda: app.replicas >= 200, timeout_s=5)
