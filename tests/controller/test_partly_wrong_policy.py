"""A queue worker wakes whichever part of its policy is wrong, and then loses no pod."""

# ruff: noqa: F811
import pytest

from tests.controller.rig import throughout, until
from tests.controller.test_signals import redis  # noqa: F401

POLICY, PROFILE = "podtide.dev/policy", "podtide.dev/profile"
WORKER = """\
signals:
  waiting: {source: queue, list: jobs}
recommenders: [window, {use: signal, name: waiting, target: 10}]
guards: [{use: metric-above, metric: jobs}]
drain: {port: 8081}
"""


def edited(right, wrong):
    assert right in WORKER
    return {POLICY: WORKER.replace(right, wrong)}


async def wakes_and_holds(app, redis, pods):
    redis.lengths["jobs"] = 30
    await until(lambda: app.replicas == pods, 5)
    app.converge()
    app.serve_metrics("jobs 0\n")
    redis.lengths["jobs"] = 0
    await throughout(lambda: app.replicas == pods, 20)
    assert app.state("ScaleDownAllowed") == ("False", "PolicyUnreadable")


@pytest.mark.parametrize(
    ("wrong", "pods"),
    [
        pytest.param(edited("metric:", "metrc:"), 3, id="a guard's option"),
        pytest.param(edited("guards", "gaurds"), 3, id="a key"),
        pytest.param(edited("metric: jobs}]", "metric: jobs"), 3, id="an open bracket"),
        pytest.param(edited("guards", " guards"), 3, id="indentation"),
        pytest.param(edited("window", "windw"), 3, id="another recommender"),
        pytest.param({POLICY: WORKER, PROFILE: "workr"}, 3, id="an unknown profile"),
        pytest.param({"podtide.dev/polcy": WORKER}, 3, id="the annotation's key"),
        pytest.param(edited("target", "targt"), 1, id="the recommender's option"),
        pytest.param(edited("name: waiting", "name: wating"), 1, id="the signal that it names"),
        pytest.param(edited("recommenders", "recomenders"), 1, id="the recommenders' key"),
    ],
)
async def test_a_new_revision_wakes(rig, redis, wrong, pods):
    await wakes_and_holds(await rig.running(0, settings=wrong), redis, pods)


@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param(edited("target", "targt"), id="the recommender"),
        pytest.param(edited("list:", "lst:"), id="the signal"),
        pytest.param(edited("signals", "signls"), id="the signals' key"),
        pytest.param({POLICY: "{{ .Values.policy }"}, id="all of it"),
    ],
)
async def test_a_wrong_part_keeps_its_last_good_form_through_restarts(rig, redis, wrong):
    app = await rig.running(0, policy=WORKER)
    app.annotate(wrong)
    await until(lambda: app.condition("SettingsValid"))
    await rig.restart()
    await rig.restart()
    await wakes_and_holds(app, redis, 3)


async def test_a_right_edit_applies_beside_a_wrong_one(rig, redis):
    app = await rig.running(0, policy=WORKER)
    app.annotate({POLICY: WORKER.replace("target: 10", "target: 15").replace("window", "windw")})
    await wakes_and_holds(app, redis, 2)


async def test_a_misspelt_profile_keeps_the_one_before(rig, redis):
    rig.configure("podtide-profiles", {"jobs": WORKER})
    app = await rig.running(0, settings={PROFILE: "jobs"})
    app.annotate({PROFILE: "job"})
    await until(lambda: app.condition("SettingsValid"))
    await rig.restart()
    await wakes_and_holds(app, redis, 3)


async def test_the_right_parts_of_a_profile_that_never_was_good_apply(rig, redis):
    rig.configure("podtide-profiles", {"worker": WORKER.replace("metric:", "metrc:")})
    app = await rig.running(0, settings={PROFILE: "worker"})
    await wakes_and_holds(app, redis, 3)
    assert "podtide-profiles: worker, line 4: guards[0]" in app.condition("SettingsValid")["message"]
