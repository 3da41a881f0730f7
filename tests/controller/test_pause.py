"""`podtide.dev/paused`."""

import pytest

from autoscaler.tools.replay.policy_option import read_recipe
from autoscaler.tools.replay.revision import ReplayError
from tests.controller.rig import throughout, until
from tests.controller.test_evictions import IDLE, drain, working

PAUSED = "podtide.dev/paused"


@pytest.mark.parametrize(
    ("pods", "settings", "load", "waiting"),
    [
        pytest.param(3, {}, 0, 0, id="idle"),
        pytest.param(2, {"target": 1}, 50, 9, id="overloaded"),
        pytest.param(0, {"min-scale": 2}, 0, 5, id="at zero, below min-scale, with requests"),
        pytest.param(4, {"max-scale": 1}, 0, 0, id="above max-scale"),
    ],
)
async def test_the_count_stays(rig, pods, settings, load, waiting):
    app = rig.app(settings={PAUSED: "true", **settings}, pods=pods)
    app.load, app.demand = load, {"waiting": waiting}
    await rig.start()
    await throughout(lambda: not app.writes("deployments/scale", "pods") and not app.cordoned, 40)
    assert app.state("ScalingActive") == ("False", "Paused")
    assert app.state("Active")[0] == ("True" if pods else "False")
    assert (app.status["desiredScale"], len(app.events("Paused"))) == (pods, 1)
    assert "paused" in app.note("reason")
    why = await app.ask("ask-why")
    assert (why["paused"], why["in_force"]["name"]) == (True, "paused")
    assert not any(pod["next"] for pod in why["pods"])


async def test_a_count_set_by_hand_is_kept_and_resuming_waits_a_window(rig):
    app = await rig.running(1, settings={PAUSED: "true", "window": "20s"})
    for replicas in (0, 4, 2, 5):
        app.edit("deployments", {"spec": {"replicas": replicas}})
        app.converge()
        await throughout(lambda replicas=replicas: app.replicas == replicas, 25)
    assert not app.condition("SoleAutoscaler")
    app.annotate({PAUSED: "false"})
    await throughout(lambda: app.replicas == 5 and not app.cordoned, 19)
    assert (app.condition("ScalingActive"), len(app.events("Resumed"))) == ({}, 1)
    await until(lambda: app.replicas < 5)


async def test_resuming_raises_the_count_at_once(rig):
    app = rig.app(settings={PAUSED: "true", "min-scale": 2})
    await rig.start()
    app.annotate({PAUSED: None})
    await until(lambda: app.replicas == 2, 2)


async def test_a_scale_down_under_way_is_abandoned(rig):
    app = await rig.running(3)
    app.annotate({"min-scale": 1})
    await until(lambda: app.lowest_cost)
    app.annotate({PAUSED: "true"})
    await until(lambda: not (app.lowest_cost or app.cordoned))
    await throughout(lambda: app.replicas == 3, 20)
    assert app.writes("deployments")
    assert not app.writes("deployments/scale")


@pytest.mark.parametrize("typo", [{PAUSED: "yes"}, {PAUSED: ""}, {"podtide.dev/pause": "true"}])
async def test_a_typo_lets_the_count_rise_and_not_fall(rig, typo):
    app = await rig.running(3)
    app.annotate({**typo, "min-scale": 0, "max-scale": 2})
    await throughout(lambda: app.replicas == 3 and not app.cordoned, 30)
    assert app.state("ScaleDownAllowed") == ("False", "PauseUnreadable")
    app.annotate({"min-scale": 4, "max-scale": 4})
    await until(lambda: app.replicas == 4)


async def test_a_typo_does_not_end_a_pause_even_over_a_restart(rig):
    app = await rig.running(1, settings={PAUSED: "true"})
    app.annotate({PAUSED: "flase", "min-scale": 3})
    await until(lambda: app.condition("SettingsValid"))
    await rig.restart()
    await throughout(lambda: app.replicas == 1, 20)


@pytest.mark.parametrize("restart", [False, True])
async def test_the_last_pod_is_replaced_for_an_eviction_and_the_count_goes_back(rig, restart):
    app = await working(rig, 1, settings={PAUSED: "true"})
    draining = drain(app, "app-0")
    await until(lambda: app.replicas == 2)
    app.converge()
    await throughout(lambda: app.exists("app-0") and app.replicas == 2, 20)
    if restart:
        await rig.stop()
        # No controller sees this break in the pause.
        app.annotate({PAUSED: None})
        app.annotate({PAUSED: "true"})
        await rig.start()
    app.serve_metrics(IDLE)
    await until(draining.done)
    app.converge()
    app.serve_metrics(IDLE)
    await until(lambda: app.replicas == 1)
    app.converge()
    await throughout(lambda: app.replicas == 1, 20)
    app.edit("deployments", {"spec": {"replicas": 2}})
    app.converge()
    app.serve_metrics(IDLE)
    await throughout(lambda: app.replicas == 2, 20)


async def test_any_other_evicted_pod_is_held_with_no_replacement(rig):
    app = await working(rig, 2, settings={PAUSED: "true"})
    drain(app, "app-0")
    await throughout(lambda: app.exists("app-0") and app.replicas == 2, 30)
    assert app.cordoned == ["app-0"]


def test_replay_refuses_a_pause():
    assert not read_recipe("default", {PAUSED: "false"}).settings().paused
    with pytest.raises(ReplayError, match="paused is true"):
        read_recipe("default", {PAUSED: "true"}).settings()


async def test_a_rollout_still_waits_for_a_working_pod(rig):
    app = await working(rig, 2, settings={PAUSED: "true"})
    await app.delete_as("app-0")
    app.add_pod()
    await throughout(lambda: app.exists("app-0"), 20)
    app.serve_metrics(IDLE, "app-0")
    await until(lambda: not app.exists("app-0"))
    assert not app.writes("deployments/scale")


async def test_a_pod_added_in_place_of_a_refused_fence_is_given_back(rig):
    app = await rig.running(3)
    rig.store.refusals |= {"deployments/scale": None, "deployments": 403}
    app.annotate({"min-scale": 2})
    await until(lambda: app.writes("deployments/scale"))
    app.annotate({PAUSED: "true"})
    await until(lambda: app.writes("deployments"))
    del rig.store.refusals["deployments/scale"]
    await until(lambda: app.replicas == 4)
    app.converge()
    await until(lambda: app.replicas == 3)
    app.converge()
    await throughout(lambda: app.replicas == 3, 20)
