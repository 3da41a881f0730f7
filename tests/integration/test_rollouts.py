"""Rollouts and other writers' counts, on the real Deployment and ReplicaSet controllers."""

import pytest

from autoscaler.kube.resources import DEPLOYMENTS, EVENTS, POD_AUTOSCALERS, PODS
from tests.integration.rig import throughout, until
from tests.integration.test_holds import GUARDED


async def change(app, spec):
    await app.rig.api.patch(DEPLOYMENTS.path(*app.deployment_key), {"spec": spec}, strategic=True)


async def roll(app):
    await change(app, {"template": {"metadata": {"annotations": {"rolled": "yes"}}}})


def conditions(app):
    return {each["type"]: each["reason"] for each in app.manifest(DEPLOYMENTS)["status"]["conditions"]}


async def working(rig, pods, name="app"):
    app = await rig.running(pods, name, policy=GUARDED)
    await app.instruct(worker := app.ready[0], background=600)
    return app, worker


async def detached(rig, pods=1):
    app, worker = await working(rig, pods)
    await roll(app)
    await until(lambda: app.pods[worker].detached)
    return app, worker


async def test_a_held_pod_outlives_a_rollout_and_a_change_of_controller(rig):
    app, worker = await working(rig, 3)
    old = set(app.pods)
    await app.load(2)
    await roll(app)
    await until(lambda: old & set(app.pods) == {worker} and len(app.ready) == 4)
    await until(lambda: conditions(app)["Progressing"] == "NewReplicaSetAvailable")
    await rig.restart("controller")
    await throughout(lambda: worker in app.pods, 3)
    await app.instruct(worker, background=0)
    await until(lambda: worker not in app.pods)
    await app.load(0)
    assert (app.failures, app.events("WrongPodRemoved")) == ([], [])
    assert not [each for each in rig.caches[EVENTS].all() if each["reason"] == "FailedDelete"]


async def test_a_held_pod_outlives_a_rollout_that_drops_its_guard(rig):
    app, worker = await working(rig, 1)
    await until(lambda: "podtide.dev/policies" in app.manifest(POD_AUTOSCALERS)["status"].get("annotations", ()))
    await app.annotate({"podtide.dev/policy": "{}"})
    await roll(app)
    await until(lambda: app.pods[worker].detached)
    await rig.restart("controller")
    await throughout(lambda: worker in app.pods, 15)
    await app.instruct(worker, background=0)
    await until(lambda: worker not in app.pods)


async def test_a_held_pod_outlives_another_writers_count(rig):
    app, worker = await working(rig, 2)
    scale = DEPLOYMENTS.path(*app.deployment_key, "scale")
    # Otherwise podtide may put the count back before the Deployment controller has acted on it.
    async with rig.refusing("deployments/scale", lambda: rig.api.patch(scale, {"spec": {"replicas": 2}})):
        await change(app, {"replicas": 0})
        await until(lambda: app.pods[worker].detached)
    await until(lambda: worker in app.ready and len(app.pods) == len(app.ready) == 2)
    await until(lambda: app.replicas == sum(not pod.detached for pod in app.pods.values()))
    await app.annotate({"min-scale": 0})
    await until(lambda: list(app.pods) == [worker])
    await app.instruct(worker, background=0)
    await until(lambda: worker not in app.pods)


async def test_under_recreate_no_new_pod_starts_until_the_work_is_done(rig):
    app, worker = await working(rig, 1)
    await change(app, {"strategy": {"type": "Recreate", "rollingUpdate": None}})
    await roll(app)
    await until(lambda: worker in app.says("ScaleDownAllowed"))
    await throughout(lambda: list(app.pods) == [worker], 3)
    await app.instruct(worker, background=0)
    await until(lambda: app.ready and worker not in app.pods)


@pytest.mark.parametrize("what", ["pod", "deployment", "namespace"])
async def test_deleting_is_never_put_off(rig, what):
    app, worker = await detached(rig)
    paths = {
        "pod": PODS.path(rig.namespace, worker),
        "deployment": DEPLOYMENTS.path(*app.deployment_key),
        "namespace": f"/api/v1/namespaces/{rig.namespace}",
    }
    await rig.api.delete(paths[what])
    await until(lambda: worker not in app.pods and (what == "pod" or not app.pods))


async def test_a_detached_pod_is_seen_to_its_end_after_its_pod_autoscaler_has_gone(rig):
    app, worker = await detached(rig)
    await rig.api.delete(POD_AUTOSCALERS.path(*app.key))
    await throughout(lambda: worker in app.pods, 4)
    await app.instruct(worker, background=0)
    await until(lambda: worker not in app.pods)
    assert len(app.ready) == 1


async def test_while_a_rollouts_new_pods_are_refused_the_count_falls_only_once_no_pod_works(rig):
    app = await rig.running(4, policy=GUARDED)
    await change(app, {"template": {"spec": {"serviceAccountName": "missing"}}})
    await until(lambda: len(app.pods) == 3 and app.condition("PodsPlaced").get("reason") == "PodsRefused")
    await app.instruct(worker := app.ready[0], background=600)
    await app.annotate({"min-scale": 1})
    await until(lambda: app.condition("ScaleDownAllowed").get("reason") == "RolloutInProgress")
    await throughout(lambda: (app.replicas, len(app.pods)) == (4, 3), 2)
    await app.instruct(worker, background=0)
    await until(lambda: app.replicas == len(app.pods) == len(app.ready) == 1)


async def test_the_version_that_works_stays_through_a_stuck_rollout(rig):
    app = await rig.running(1)
    (good,) = app.ready
    broken = {"name": "app", "env": [{"name": "START_DELAY_S", "value": "9999"}]}
    await change(app, {"template": {"spec": {"containers": [broken]}}})
    await until(lambda: len(app.pods) == 2)
    await app.annotate({"min-scale": 0})
    await until(lambda: app.status["desiredScale"] == 0)
    await throughout(lambda: app.ready == [good], 3)
    assert await app.call() == good
