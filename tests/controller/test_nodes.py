"""Policies that read nodes and the metrics API."""

import pytest

from autoscaler.runtime import clock
from tests.cli.run import ROOT
from tests.controller.rig import throughout, until
from tests.controller.surroundings import deploy, running, says, scale_to
from tests.in_memory.store import stamp


def example(name):
    return (ROOT / f"examples/policies/{name}.yaml").read_text()


def serve_usage(rig, plural, items):
    async def metrics_api(call):
        if "metrics.k8s.io" not in call.path or call.plural != plural:
            return None
        return {"items": [item | {"timestamp": stamp(clock.now()), "window": "1s"} for item in items]}

    rig.store.intercept = metrics_api


@pytest.mark.parametrize("overloaded", range(3))
async def test_node_load_leaves_the_overloaded_node(rig, overloaded):
    app = deploy(rig, 3, policy=example("node-load"))
    pods, usage = app.pods, []
    for number, pod in enumerate(pods):
        meta = {"name": f"node-{number}"}
        allocatable = {"cpu": "32", "memory": "4Mi" if number == overloaded else "256Gi"}
        rig.store.put("nodes", {"metadata": meta, "status": {"allocatable": allocatable}})
        app.edit("pods", {"spec": {"nodeName": meta["name"]}}, pod)
        usage.append({"metadata": meta, "usage": {"cpu": "1m", "memory": "10Mi"}})
    serve_usage(rig, "nodes", usage)
    await rig.start()
    await throughout(lambda: app.replicas == 3, 11)
    scale_to(app, 2)
    await until(lambda: len(app.pods) == 2)
    assert pods[overloaded] not in app.pods


async def test_nodes_are_watched_only_while_a_policy_needs_them(rig, monkeypatch):
    def watch(selector, since, receive, original=rig.store.watch):
        stop = original(selector, since, receive)
        watches[stop] = selector.plural
        return lambda: (watches.pop(stop, None), stop())

    watches = {}
    monkeypatch.setattr(rig.store, "watch", watch)
    app = await running(rig, 1)
    await throughout(lambda: watches and "nodes" not in watches.values(), 10)
    app.annotate({"podtide.dev/policy": example("drain-node")})
    await until(lambda: list(watches.values()).count("nodes") == 1)
    app.annotate({"podtide.dev/policy": None})
    await until(lambda: "nodes" not in watches.values())


async def test_a_missing_metrics_api_holds_and_says_so(rig):
    app = await running(rig, 2, policy="recommenders: [window, {use: cpu, target: 500m}]")
    await until(lambda: "install metrics-server" in says(app, "MetricsReadable"))
    app.annotate({"min-scale": 0})
    await throughout(lambda: app.replicas == 2, 30)
    long_ago, containers = stamp(clock.now() - 30), [{"name": "app", "usage": {"cpu": "0"}}]
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": long_ago}
    for pod in app.pods:
        app.edit("pods", {"status": {"startTime": long_ago, "conditions": [ready]}}, pod)
    serve_usage(rig, "pods", [{"metadata": {"name": pod}, "containers": containers} for pod in app.pods])
    await until(lambda: app.replicas == 0 and not app.condition("MetricsReadable"))
