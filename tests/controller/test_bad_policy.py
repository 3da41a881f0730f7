"""A policy that cannot be read may name a guard."""

import pytest

from tests.controller.rig import throughout, until
from tests.controller.test_evictions import GUARDED, IDLE, working

POLICY = "podtide.dev/policy"
TYPO = GUARDED.replace("metric:", "metrc:")


@pytest.mark.parametrize("first", ["bad from the start", "had no policy"])
@pytest.mark.parametrize(
    "bad",
    [
        {POLICY: TYPO},
        {POLICY: "guards: [not-installed]"},
        {POLICY: "guards: [{"},
        {"podtide.dev/profile": "nonesuch"},
        {"podtide.dev/polcy": GUARDED},
        {"podtide.io/policy": GUARDED},
        {"autoscaling.knative.dev/policy": GUARDED},
    ],
    ids=str,
)
async def test_it_scales_up_and_never_down_and_says_so(rig, bad, first):
    app = await rig.running(2, settings=bad if first == "bad from the start" else {})
    app.annotate({**bad, "min-scale": 3})
    await until(lambda: app.replicas == 3)
    app.converge()
    app.annotate({"min-scale": 0})
    await rig.restart()
    await throughout(lambda: app.replicas == 3 and not app.cordoned, 20)
    assert app.state("ScaleDownAllowed") == ("False", "PolicyUnreadable")
    assert next(iter(bad)) in app.condition("SettingsValid")["message"]
    assert await app.evict("app-0")
    app.annotate(dict.fromkeys(bad))
    await until(lambda: app.replicas < 3)


async def test_it_wakes(rig):
    app = await rig.running(0, policy=TYPO)
    app.demand = {"waiting": 1}
    await until(lambda: app.replicas == 1, 2)


@pytest.mark.parametrize("earlier", ["scorers: [oldest]", GUARDED])
async def test_every_pod_is_held_whatever_policy_came_before(rig, earlier):
    app = await working(rig, 2, policy=earlier)
    app.serve_metrics(IDLE, "app-1")
    app.annotate({POLICY: TYPO, "min-scale": 0})
    for _ in ("before a restart", "after it"):
        await throughout(lambda: app.replicas == 2, 30)
        assert app.state("ScaleDownAllowed") == ("False", "PolicyUnreadable")
        await rig.restart()
    app.annotate({POLICY: GUARDED})
    await until(lambda: app.replicas == 1)
    assert app.lowest_cost == ["app-1"]


@pytest.mark.parametrize("key", ["other.io/policy", "podtide.dev/timeot", "sidecar.istio.io/profile"])
async def test_other_annotations_hold_nothing(rig, key):
    app = await rig.running(1, settings={key: "x"})
    app.annotate({"min-scale": 0})
    await until(lambda: app.replicas == 0)
