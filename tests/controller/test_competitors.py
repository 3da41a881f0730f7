"""Other writers of a Deployment's count."""

import asyncio

import pytest

from tests.controller.rig import throughout, until
from tests.controller.test_evictions import IDLE, working

HPAS = "horizontalpodautoscalers"


def add_hpa(rig, name, target=None, **metadata):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "app", **(target or {})}
    meta = {"name": name, "namespace": "default", **metadata}
    rig.store.put(HPAS, {"metadata": meta, "spec": {"scaleTargetRef": reference}})


def set_count_to_one(app, manager):
    fields = [{"manager": manager, "fieldsV1": {"f:spec": {"f:replicas": {}}}}] if manager else None
    app.edit("deployments", {"metadata": {"managedFields": fields}, "spec": {"replicas": 1}})


async def overrule(app, manager):
    """Lower the count, and wait for podtide to put it back."""
    set_count_to_one(app, manager)
    await until(lambda: app.replicas == 2)


async def test_kedas_autoscaler_is_named_until_it_goes(rig):
    app = await rig.running(2)
    add_hpa(rig, "keda-hpa-app", ownerReferences=[{"kind": "ScaledObject", "name": "jobs", "controller": True}])
    await until(lambda: app.events("CompetingAutoscaler"))
    (message,) = app.events("CompetingAutoscaler")
    assert "HorizontalPodAutoscaler keda-hpa-app" in message
    assert message.endswith("Delete ScaledObject jobs.")
    assert app.condition("SoleAutoscaler")["message"] == message
    for _ in range(4):
        await overrule(app, "kube-controller-manager")
    rig.store.remove(HPAS, "default", "keda-hpa-app")
    await until(lambda: not app.condition("SoleAutoscaler"), 2)


async def test_autoscalers_of_other_workloads_are_no_competitors(rig):
    add_hpa(rig, "a", {"name": "other"})
    add_hpa(rig, "b", {"kind": "StatefulSet"})
    add_hpa(rig, "c", {"apiVersion": "example.com/v1"})
    add_hpa(rig, "d", namespace="elsewhere")
    app = await rig.running(1)
    await throughout(lambda: not app.condition("SoleAutoscaler"), 5)


@pytest.mark.parametrize(("manager", "named"), [("argocd-controller", "argocd-controller"), (None, "Something other")])
async def test_a_writer_that_keeps_changing_the_count_is_named_until_it_stops(rig, manager, named):
    app = await rig.running(2)
    for _ in range(2):
        await overrule(app, manager)
        await throughout(lambda: not app.condition("SoleAutoscaler"), 30)
    for _ in range(3):
        await overrule(app, manager)
        await until(lambda: app.condition("SoleAutoscaler"), 2)
        await throughout(lambda: named in app.condition("SoleAutoscaler")["message"], 30)
    assert len(app.events("CompetingWriter")) == 1
    await until(lambda: not app.condition("SoleAutoscaler"), 70)


@pytest.mark.parametrize(("manager", "named"), [("argocd-controller", "argocd-controller"), (None, "If a sync")])
async def test_a_lowered_count_is_explained_while_detached_pods_stand_in(rig, manager, named):
    app = await working(rig, 3)
    replica_set = {"metadata": {"name": "app-1", "namespace": "default"}, "spec": app.manifest("deployments")["spec"]}
    rig.store.put("replicasets", replica_set)
    set_count_to_one(app, manager)
    assert [await app.delete_as(pod) for pod in ("app-1", "app-2")] == [404, 404]
    app.converge()
    await until(lambda: app.state("SoleAutoscaler") == ("False", "CompetingWriter"), 5)
    await throughout(lambda: app.replicas == 1 and app.condition("SoleAutoscaler"), 90)
    await rig.restart()
    message = app.condition("SoleAutoscaler")["message"]
    assert "Deployment app has a count of 1, and detached pods stand in for 2 more" in message
    assert named in message
    assert "spec.replicas" in message
    assert len(app.events("CompetingWriter")) == 1
    app.serve_metrics(IDLE, "app-1", "app-2")
    app.annotate({"min-scale": 1, "max-scale": 1})
    await until(lambda: not app.condition("SoleAutoscaler"), 10)


async def test_a_detached_pod_that_is_only_finishing_its_work_shows_no_competitor(rig):
    app = await working(rig, 2)
    assert await app.delete_as("app-0") == 404
    app.converge()
    await throughout(lambda: app.exists("app-0") and not app.condition("SoleAutoscaler"), 10)


async def test_podtides_own_writes_are_no_competitors(rig):
    app = await rig.running(1)
    for pods in (3, 2, 4, 3, 5):
        app.annotate({"min-scale": pods, "max-scale": pods})
        await until(lambda pods=pods: app.replicas == pods)
        app.converge()
        await asyncio.sleep(1)
    assert not app.events("CompetingWriter")
