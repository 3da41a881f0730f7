"""A revision with a mistake in it, until that is corrected."""

from tests.controller.rig import throughout, until
from tests.controller.surroundings import running, says


async def test_a_bad_annotation_is_reported_and_the_revision_still_wakes(rig):
    settings = {"window": "0s", "max-scale": 2}
    app = await running(rig, 0, settings=settings, policy="guards: [{use: metric-abov}]", container_concurrency=1)
    await until(lambda: len(app.events("BadAnnotation")) == 2)
    window, policy = sorted(app.events("BadAnnotation"))
    assert {each["type"] for each in rig.store.all("events") if each["reason"] == "BadAnnotation"} == {"Warning"}
    assert f"{app.key}: annotation autoscaling.knative.dev/window is '0s'; set a duration from 6s" in window
    assert "did you mean 'metric-above'?" in policy
    app.load = 1
    await until(lambda: app.pods)

    app.annotate({"max-scale": "two"})
    await until(lambda: "max-scale is 'two'" in says(app, "SettingsValid"))
    app.load = 5
    await until(lambda: len(app.pods) == 2)
    await throughout(lambda: app.replicas == 2 and not app.cordoned, 20)

    app.annotate({"max-scale": 3, "window": "6s", "podtide.dev/policy": None})
    await until(lambda: app.replicas == 3 and not app.condition("SettingsValid"))


async def test_a_missing_target_is_taken_up_once_it_is_created(rig):
    app = rig.app(settings={"min-scale": 1}, pods=1)
    deployment = app.manifest("deployments")
    rig.store.remove("deployments", *app.key)
    await rig.start()
    assert app.state("Ready") == ("Unknown", "TargetNotFound")
    rig.store.put("deployments", deployment)
    await until(lambda: app.state("Ready") == ("True", None))
