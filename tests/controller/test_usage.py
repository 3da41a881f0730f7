"""Which samples of the metrics API the `cpu` recommender counts."""

import pytest

from autoscaler.runtime import clock
from tests.controller.rig import throughout, until
from tests.in_memory.store import stamp


@pytest.mark.parametrize(
    ("ready", "started_s", "changed_s", "counts"),
    [
        pytest.param(True, 60, 10, False, id="the window began before it was ready"),
        pytest.param(True, 60, 20, True, id="the window began after it was ready"),
        pytest.param(False, 60, 20, False, id="young and unready"),
        pytest.param(True, 400, 10, True, id="old and ready again"),
        pytest.param(False, 400, 100, True, id="old and unready since later on"),
        pytest.param(False, 400, 390, False, id="old and unready since its first 30 s"),
    ],
)
async def test_a_sample_from_a_pods_start_adds_no_pods(rig, ready, started_s, changed_s, counts):
    app = rig.app(
        settings={"min-scale": 1},
        policy="recommenders: [window, {use: cpu, target: 50%}]",
        pods=1,
        resources={"requests": {"cpu": "100m"}},
    )
    (pod,), now = app.pods, clock.now()
    status = {
        "startTime": stamp(now - started_s),
        "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": stamp(now - changed_s)}],
        "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": stamp(now - started_s)}}}],
    }
    app.edit("pods", {"status": status}, pod)
    containers = [{"name": "app", "usage": {"cpu": "700m"}}]
    sample = {"metadata": {"namespace": "default", "name": pod}, "timestamp": stamp(now), "window": "15.2s"}

    async def metrics_api(call):
        return {"items": [sample | {"containers": containers}]} if "metrics.k8s.io" in call.path else None

    rig.store.intercept = metrics_api
    app.load = 1
    await rig.start()
    await (until(lambda: app.replicas == 14) if counts else throughout(lambda: app.replicas == 1, 10))
