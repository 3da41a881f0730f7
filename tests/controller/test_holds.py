"""Working pods stay through a scale-down, and go when their work ends."""

import asyncio

from autoscaler.runtime import clock
from decider.builtins.guards import DO_NOT_REMOVE_KEY
from tests.controller.rig import throughout, until
from tests.controller.surroundings import GUARDED, LOWEST_FIRST, freeze, running, says, scale_to, set_activity
from tests.in_memory.store import stamp


async def test_each_worker_is_named_and_released_as_its_job_ends(rig):
    app = await running(rig, 4, policy=GUARDED)
    _, *workers = app.pods
    set_activity(app, 100, *workers)
    app.annotate({"min-scale": 0})
    await until(lambda: app.pods == workers and all(pod in says(app, "ScaleDownAllowed") for pod in workers))
    while workers:
        set_activity(app, 0, workers.pop(len(workers) // 2))
        await until(lambda: len(app.pods) == len(workers))
        assert app.pods == workers


async def test_work_that_begins_on_a_chosen_pod_saves_it(rig):
    app = await running(rig, 2, policy=GUARDED)
    scale_to(app, 1)
    (victim,) = await until(lambda: app.lowest_cost)
    set_activity(app, 100, victim)
    await until(lambda: victim not in app.lowest_cost)
    await until(lambda: len(app.pods) == 1)
    assert app.pods == [victim]


async def test_work_saves_a_chosen_pod_while_the_lower_count_is_refused(rig):
    app = await running(rig, 2, policy=GUARDED)
    rig.store.refusals["deployments/scale"] = 403
    rig.store.intercept = lambda call: asyncio.sleep(0.02)
    scale_to(app, 1)
    await until(lambda: app.writes("deployments/scale"))
    (victim,) = await until(lambda: app.lowest_cost)
    set_activity(app, 100, victim)
    await until(lambda: victim not in app.lowest_cost)
    rig.store.refusals.clear()
    await until(lambda: len(app.pods) == 1)
    assert app.pods == [victim]


async def test_a_pod_that_cannot_be_read_is_held_and_a_condition_says_why(rig):
    app = await running(rig, 2, policy=GUARDED + LOWEST_FIRST)
    frozen, other = app.pods
    set_activity(app, 100, other)
    thaw = freeze(app, frozen)
    scale_to(app, 1)
    await until(lambda: f"{frozen} did not answer within 2s" in says(app, "MetricsReadable"))
    await throughout(lambda: app.replicas == 2, 20)
    thaw()
    await until(lambda: app.pods == [other])


async def test_marked_and_young_pods_keep_serving(rig):
    app = await running(rig, 3, policy="guards: []")
    *marked, _ = app.pods
    for pod in marked:
        app.pin(pod)
    scale_to(app, 1)
    await until(lambda: app.pods == marked and DO_NOT_REMOVE_KEY in says(app, "ScaleDownAllowed"))
    await throughout(lambda: not app.cordoned, 5)

    app.annotate({"podtide.dev/policy": "guards: [{use: min-age, age: 1h}]"})
    await until(lambda: "min-age" in says(app, "ScaleDownAllowed"))
    app.edit("pods", {"metadata": {"annotations": {DO_NOT_REMOVE_KEY: None}}}, marked[0])
    await throughout(lambda: app.pods == marked and not app.cordoned, 10)
    app.annotate({"podtide.dev/policy": None})
    await until(lambda: app.pods == marked[1:])


async def test_max_hold_ends_the_hold_of_a_stuck_metric(rig):
    app = await running(rig, 2, policy="guards: [{use: metric-above, metric: activity, scope: revision}]\nmax-hold: 4s")
    set_activity(app, 100, app.pods[0])
    scale_to(app, 1)
    await until(lambda: says(app, "ScaleDownAllowed"))
    await throughout(lambda: app.replicas == 2, 2)
    await until(lambda: app.replicas == 1 and app.events("MaxHoldReached"))


async def test_the_last_pod_stays_while_it_works(rig):
    app = await running(rig, 1, policy=GUARDED)
    (pod,) = app.pods
    set_activity(app, 100)
    app.annotate({"min-scale": 0})
    await until(lambda: f"{pod} (metric-above: activity is above 0)" in says(app, "ScaleDownAllowed"))
    await throughout(lambda: app.pods == [pod], 20)
    set_activity(app, 0)
    await until(lambda: app.replicas == 0 and not app.condition("ScaleDownAllowed"))


async def test_a_second_pod_starts_for_a_request_while_the_only_one_is_held_and_unready(rig):
    app = await running(rig, 1, policy=GUARDED)
    (worker,) = app.pods
    set_activity(app, 100)
    await throughout(lambda: app.pods == [worker], 2)
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": stamp(clock.now())}
    app.edit("pods", {"status": {"conditions": [unready]}}, worker)
    app.load, app.demand = 1, {"running": 0, "waiting": 1}
    (second,) = await until(lambda: set(app.pods) - {worker})
    await throughout(lambda: not app.is_cordoned(second), 1)
    app.load, app.demand = 0, {}
    await throughout(lambda: worker in app.pods, 20)


async def test_shadows_are_reported_and_change_nothing(rig):
    def reports():
        return " | ".join(app.events("Shadow"))

    policy = """
    recommenders: [window, {use: gauge, metric: activity, target: 10, shadow: true}]
    guards: [{use: metric-above, metric: activity, shadow: true}]
    scorers: [{use: highest-metric, metric: activity}, {use: lowest-metric, metric: activity, weight: 9, shadow: true}]
    """
    app = await running(rig, 2, policy=policy)
    working, idle = app.pods
    set_activity(app, 100, working)
    await until(lambda: "gauge would ask for 10 pods: activity" in reports())
    assert app.replicas == 2
    app.annotate({"min-scale": 1})
    await until(lambda: app.pods == [idle])
    await until(lambda: f"metric-above would hold {working}" in reports(), 1)
    await until(lambda: f"lowest-metric would remove {idle} first" in reports(), 1)
