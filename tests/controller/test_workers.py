"""The profile `worker`, and a `drain` that has no guard."""

import pytest

from tests.controller.rig import throughout, until

DRAIN = "drain: {port: 8081}"


async def test_the_profile_drains_a_pod_and_waits_for_its_jobs(rig):
    app = rig.app(pods=1, settings={"podtide.dev/profile": "worker"})
    app.serve_metrics("podtide_jobs 1\n")
    await rig.start()
    await throughout(lambda: app.replicas == 1, 30)
    assert {(method, port) for method, _, port in rig.calls} == {("PUT", 8081)}
    assert not app.condition("PodsProtected")
    app.serve_metrics("podtide_jobs 0\n")
    await until(lambda: app.replicas == 0)


async def test_an_operators_profile_of_that_name_wins(rig):
    rig.configure("podtide-profiles", {"worker": "scorers: [oldest]"})
    app = rig.app(pods=1, settings={"podtide.dev/profile": "worker"})
    await rig.start()
    await until(lambda: app.replicas == 0)
    assert not rig.calls
    assert not app.events("BadSetting", "podtide-profiles")


@pytest.mark.parametrize("guards", ["", "{use: min-age, age: 1s}", "{use: metric-above, metric: jobs, shadow: true}"])
@pytest.mark.parametrize("remedy", ["finishes-in-grace-period: true", "guards: [{use: metric-above, metric: jobs}]"])
async def test_drain_with_no_guard_on_jobs_holds_until_that_is_settled(rig, guards, remedy):
    app = rig.app(pods=2, policy=f"{DRAIN}\nguards: [{guards}]")
    app.serve_metrics("jobs 0\n")
    await rig.start()
    await throughout(lambda: app.replicas == 2, 30)
    assert app.state("PodsProtected") == ("False", "NoGuard")
    for condition in ("PodsProtected", "ScaleDownAllowed"):
        assert "finishes-in-grace-period: true" in app.condition(condition)["message"]
    app.annotate({"podtide.dev/policy": f"{DRAIN}\n{remedy}"})
    await until(lambda: app.replicas < 2)
    assert not app.condition("PodsProtected")
