"""What is written to pods for a scale-down, and taken off again."""

import asyncio

from autoscaler.controller.deletion_costs import COST_KEY
from tests.controller.rig import throughout, until
from tests.controller.surroundings import LOWEST_FIRST, running, scale_to, set_activity

POLICY = "guards: [{use: metric-above, metric: activity, threshold: 50}]\n" + LOWEST_FIRST


async def test_an_abandoned_scale_down_is_fenced_and_puts_other_costs_back(rig):
    app = await running(rig, 2, policy=POLICY)
    victim, survivor = app.pods
    set_activity(app, 10, survivor)
    app.edit("pods", {"metadata": {"annotations": {COST_KEY: "7"}}}, victim)

    app.annotate({"min-scale": 1})
    await until(lambda: app.lowest_cost == [victim])
    app.annotate({"min-scale": 2})
    await until(lambda: app.manifest("pods", victim)["metadata"]["annotations"] == {COST_KEY: "7"})

    await until(lambda: not app.cordoned)
    writes = [(write.resource, write.name) for write in app.writes("pods", "deployments", "deployments/scale")]
    assert writes == [("pods", victim), ("deployments", "app"), ("pods", victim)]


async def test_no_pod_is_written_while_the_count_is_steady(rig):
    app = await running(rig, 5, policy=LOWEST_FIRST)
    for load in (6, 1, 9):
        app.load = load
        set_activity(app, load, app.pods[load % 5])
        await throughout(lambda: app.replicas == 5, 5)
    assert not app.writes("pods")


async def test_a_refused_cost_postpones_the_count(rig):
    app = await running(rig, 5, policy=LOWEST_FIRST)
    rig.store.refusals["pods"] = 403
    scale_to(app, 4)
    await until(lambda: len(app.writes("pods")) >= 4)
    assert app.replicas == 5
    rig.store.refusals.clear()
    rig.store.writes.clear()
    await until(lambda: len(app.pods) == 4)
    await asyncio.sleep(5)
    assert len(app.writes("pods")) == 1
