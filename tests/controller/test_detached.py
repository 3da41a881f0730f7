"""A ReplicaSet's deletions, as in a rollout or after another writer's lower count."""

import asyncio
from types import SimpleNamespace

import pytest

from autoscaler.controller.webhook.services import SERVICE_LABEL, service_for
from tests.controller.rig import throughout, until
from tests.controller.test_evictions import GUARDED, IDLE, allow, drain, working


async def detached(rig, pods=2, **options):
    app = await working(rig, pods, **options)
    assert [await app.delete_as("app-0") for _ in range(2)] == [404, 404]
    return app


async def test_a_working_pod_is_detached_drained_and_then_deleted(rig):
    app = await detached(rig)
    meta = app.manifest("pods", "app-0")["metadata"]
    assert [(owner["kind"], owner["uid"]) for owner in meta["ownerReferences"]] == [("Deployment", "uid-app")]
    assert meta["ownerReferences"][0]["controller"]
    assert meta["labels"] == {"pod-template-hash": "detached", "podtide.dev/detached": "true"}
    await until(lambda: app.is_cordoned("app-0"))
    await throughout(lambda: app.exists("app-0"), 30)
    assert app.condition("ScaleDownAllowed")["message"] == "app-0 (metric-above: jobs is above 0)"
    assert (await app.ask("ask-why"))["pods"][0]["removal_requested"] == "detached"
    app.serve_metrics(IDLE, "app-0")
    await until(lambda: not app.exists("app-0"), 2)
    await until(lambda: len(app.events("DetachedPodDeleted", "app-0")) == 1)
    assert not app.events("WrongPodRemoved")


@pytest.mark.parametrize("user", ["admin", "system:serviceaccount:kube-system:namespace-controller"])
async def test_no_other_deletion_is_put_off(rig, user):
    assert await (await working(rig, 1)).delete_as("app-0", user) == 200


@pytest.mark.parametrize(("meanwhile", "answer"), [("nothing", 200), ("it restarts", 404), ("time passes", 404)])
async def test_podtides_own_victim_is_let_through_while_its_last_reading_stands(rig, meanwhile, answer):
    app = await working(rig, 2)
    app.serve_metrics(IDLE, "app-1")
    app.annotate({"min-scale": 1})
    await until(lambda: app.replicas == 1)
    if meanwhile == "it restarts":
        status = {**app.manifest("pods", "app-1")["status"]["containerStatuses"][0], "restartCount": 1}
        app.edit("pods", {"status": {"containerStatuses": [status]}}, "app-1")
    await asyncio.sleep(6 * (meanwhile == "time passes"))
    assert await app.delete_as("app-1") == answer


@pytest.mark.parametrize(("node", "answer"), [(None, 200), ("node", 404)])
async def test_an_unscheduled_victim_is_let_through_only_until_it_gets_a_node(rig, node, answer):
    app = await working(rig, 1)
    app.annotate({"min-scale": 2})
    await until(lambda: app.replicas == 2)
    status = {"phase": "Pending", "podIP": None, "conditions": [], "containerStatuses": []}
    victim = app.add_pod({"spec": {"nodeName": None}, "status": status})
    app.converge()
    app.edit("deployments", {"status": {"readyReplicas": 1}})
    app.annotate({"min-scale": 1})
    await until(lambda: app.replicas == 1)
    app.edit("pods", {"spec": {"nodeName": node}}, victim)
    assert await app.delete_as(victim) == answer


async def test_it_serves_on_while_no_other_pod_does(rig):
    app = await detached(rig, 1)
    app.serve_metrics(IDLE, "app-0")
    await throughout(lambda: not app.is_cordoned("app-0"), 10)
    app.converge()
    await until(lambda: not app.exists("app-0"))


@pytest.mark.parametrize("change", ["controller", "class", "deleted"])
async def test_it_is_not_forgotten(rig, change):
    app = await detached(rig)
    await until(lambda: app.is_cordoned("app-0"))
    if change == "class":
        app.annotate({"class": "kpa.autoscaling.knative.dev"})
    elif change == "deleted":
        rig.store.remove("podautoscalers", *app.key)
    rig.store.refusals["services"] = rig.store.refusals["delete services"] = 500
    await throughout(lambda: app.exists("app-0"), 10)
    await rig.restart()
    await throughout(lambda: app.exists("app-0") and app.is_cordoned("app-0"), 20)
    app.serve_metrics(IDLE, "app-0")
    await until(lambda: not app.exists("app-0"), 5)
    assert (app.replicas, app.pods) == (2, ["app-1"])
    assert not app.writes("deployments", "deployments/scale")


@pytest.mark.parametrize("fault", ["a size that is refused", "a key that is then misspelt"])
async def test_its_guard_outlives_a_pod_autoscaler_with_a_fault(rig, fault):
    sized = "\nsize: {memory: {base: 64Mi, per-unit: 1Mi}}" * fault.startswith("a size")
    app = await working(rig, 2, policy=GUARDED + sized)
    if not sized:
        app.annotate({"podtide.dev/policy": None, "podtide.dev/polcy": GUARDED})
    await until(lambda: app.condition("SettingsValid"))
    assert await app.delete_as("app-0") == 404
    rig.store.remove("podautoscalers", *app.key)
    await throughout(lambda: app.exists("app-0"), 20)


async def test_a_mistyped_guard_keeps_it_in_doubt_after_its_pod_autoscaler_has_gone(rig):
    app = await working(rig, 2)
    app.serve_metrics(IDLE, "app-0")
    app.annotate({"podtide.dev/policy": GUARDED.replace("}]", "}, {use: metric-abvoe, metric: uploads}]")})
    await until(lambda: app.condition("SettingsValid"))
    assert await app.delete_as("app-0") == 404
    rig.store.remove("podautoscalers", *app.key)
    await rig.restart()
    await throughout(lambda: app.exists("app-0"), 20)


async def test_it_is_seen_to_its_end_when_its_pod_autoscaler_names_another_deployment(rig):
    app = await detached(rig)
    rig.app("other", pods=1)
    rig.store.remove("podautoscalers", "default", "other")
    app.edit("podautoscalers", {"spec": {"scaleTargetRef": {"name": "other"}}})
    await throughout(lambda: app.exists("app-0"), 10)
    app.serve_metrics(IDLE, "app-0")
    await until(lambda: not app.exists("app-0"), 5)


async def test_under_recreate_the_replica_set_is_refused_until_the_pod_is_idle(rig):
    app = await working(rig, 1)
    app.edit("deployments", {"spec": {"strategy": {"type": "Recreate"}}, "status": {"updatedReplicas": 0}})
    await asyncio.sleep(0.1)

    async def replica_set():
        """It tries again whenever the pod changes."""
        while True:
            seen = app.manifest("pods", "app-0")
            if await app.delete_as("app-0") == 200:
                return
            await until(lambda seen=seen: app.manifest("pods", "app-0") is not seen)

    deleting = asyncio.create_task(replica_set())
    await throughout(lambda: app.exists("app-0") and not app.cordoned, 90)
    app.serve_metrics(IDLE)
    await until(deleting.done, 4)
    await deleting


@pytest.mark.parametrize(
    ("own", "older", "newer", "service"),
    [
        (None, [], [], "a"),
        (None, ["a"], [], "b"),
        ("b", [], [], "b"),
        ("a", ["a"], [], "b"),
        ("a", [], ["a"], "a"),
        ("a", ["a", "b"], [], "a"),
    ],
)
def test_controllers_spread_over_both_services(own, older, newer, service):
    services = [*older, own, *newer]
    pods = [
        SimpleNamespace(uid=n, created_at=n, active=True, labels={SERVICE_LABEL: s}) for n, s in enumerate(services)
    ]
    assert service_for(pods[len(older)], pods) == service


async def test_under_recreate_a_disruption_budget_does_not_keep_a_pod_that_is_also_evicted(rig):
    app = await working(rig, 1)
    app.serve_metrics(IDLE)
    allow(rig, 0)
    app.edit("deployments", {"spec": {"strategy": {"type": "Recreate"}}})
    drain(app, "app-0")
    await throughout(lambda: not app.is_cordoned("app-0"), 20)
    app.edit("deployments", {"status": {"updatedReplicas": 0}})
    await until(lambda: app.is_cordoned("app-0"), 5)
