"""Evictions, through the webhook's handler and the revision's controller together."""

import asyncio

import pytest

from autoscaler.controller.inputs.webhook_check import REPLICA_SET_ACCOUNT
from autoscaler.kube.disruption_budgets import DisruptionBudget
from autoscaler.kube.resources import PODS
from autoscaler.runtime import clock
from tests.controller.rig import throughout, until

GUARDED = "guards: [{use: metric-above, metric: jobs}]"
BUSY, IDLE = "jobs 1\n", "jobs 0\n"


async def working(rig, pods, name="app", policy=GUARDED, settings=None):
    app = rig.app(name, {"min-scale": pods, **(settings or {})}, pods=pods, policy=policy)
    app.serve_metrics(BUSY)
    if not rig.controller:
        await rig.start()
    return app


def allow(rig, disruptions):
    meta = {"name": "all", "namespace": "default"}
    budget = {"metadata": meta, "spec": {"selector": {}}, "status": {"disruptionsAllowed": disruptions}}
    rig.store.put("poddisruptionbudgets", budget)


def drain(app, pod):
    """Try every 5 s, as kubectl does. The task's `refusals` has what it would print."""

    async def keep_trying():
        while refusal := await app.evict(pod):
            task.refusals.append(refusal)
            await asyncio.sleep(5)

    task = asyncio.create_task(keep_trying())
    task.refusals = []
    app.rig.on_stop(task.cancel)
    return task


async def test_an_eviction_waits_names_the_guard_and_passes_at_its_next_try(rig):
    app = await working(rig, 2)
    draining = drain(app, "app-0")
    await throughout(lambda: app.exists("app-0"), 62)
    assert draining.refusals[-1] == "podtide holds app-0: metric-above: jobs is above 0"
    assert (app.cordoned, app.replicas) == (["app-0"], 3)
    assert not [write for write in app.writes("pods") if write.name != "app-0"]
    tries = len(draining.refusals)
    app.serve_metrics(IDLE, "app-0")
    await until(draining.done)
    assert len(draining.refusals) == tries


async def test_an_idle_pod_is_cordoned_and_read_before_it_goes(rig):
    app = await working(rig, 2)
    app.serve_metrics(IDLE)
    await throughout(lambda: not app.cordoned, 2)
    draining = drain(app, "app-0")
    await until(lambda: app.cordoned == ["app-0"])
    await until(draining.done)
    assert (len(draining.refusals), app.replicas) == (1, 2)


@pytest.mark.parametrize("why", ["no guard", "shadow guard", "dead node", "switched off", "crashing"])
async def test_other_pods_go_at_once(rig, why):
    shadow = "guards: [{use: metric-above, metric: jobs, shadow: true}]"
    app = await working(rig, 2, policy={"no guard": "{}", "shadow guard": shadow}.get(why, GUARDED))
    rig.set_node_ready(why != "dead node")
    rig.configure("podtide-config", {"webhook": str(why != "switched off")})
    if why == "crashing":
        crashing = {"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
        app.edit("pods", {"status": {"containerStatuses": [crashing]}}, "app-0")
    await asyncio.sleep(0.1)
    assert await app.evict("app-0") is None


async def test_a_dry_run_changes_nothing_and_warns(rig):
    app = await working(rig, 2)
    dry_run = {"deleteOptions": {"dryRun": ["All"]}}
    warnings = (await rig.api.create(PODS.path("default", "app-0", "eviction"), dry_run))["warnings"]
    assert warnings == ["podtide would keep app-0 until it has no work"]
    await throughout(lambda: not (app.cordoned or app.writes("pods")), 5)


async def test_an_eviction_that_was_given_up_leaves_nothing_behind(rig):
    app = await working(rig, 2)
    await app.evict("app-0")
    await until(lambda: app.cordoned)
    await until(lambda: not app.cordoned and app.status["desiredScale"] == 2)
    await until(lambda: not app.notes_on("app-0"), 1000)


async def test_a_client_that_tries_once_a_minute_gets_through(rig):
    app = await working(rig, 2)
    app.serve_metrics(IDLE)
    for _ in range(2):
        assert await app.evict("app-0")
        await asyncio.sleep(60)
    assert await app.evict("app-0") is None


async def test_the_ceiling_stays_reached_while_a_budget_goes_on_refusing(rig):
    rig.configure("podtide-config", {"eviction-ceiling": "20s"})
    await working(rig, 2)
    allowed = []
    for _ in range(20):
        request = {"namespace": "default", "name": "app-0", "subResource": "eviction"}
        allowed.append((await rig.store.webhook(request))["allowed"])
        await asyncio.sleep(5)
    assert allowed == [False] * 4 + [True] * 16


async def test_a_budget_outlasts_max_hold_and_an_earlier_clearance(rig):
    async def refused_by_the_budget():
        while True:
            for pod in app.pods:
                await rig.store.webhook({"namespace": "default", "name": pod, "subResource": "eviction"})
            await asyncio.sleep(5)

    allow(rig, 0)
    app = await working(rig, 2, policy=GUARDED + "\nmax-hold: 10s")
    rig.on_stop(asyncio.create_task(refused_by_the_budget()).cancel)
    await throughout(lambda: not app.cordoned, 40)
    allow(rig, 1)
    await throughout(lambda: len(app.cordoned) <= 1, 20)
    assert app.cordoned
    allow(rig, 0)
    await until(lambda: not app.cordoned)


async def test_a_pinned_pod_uses_none_of_the_budget(rig):
    allow(rig, 1)
    app = await working(rig, 3)
    app.pin("app-0")
    app.serve_metrics(IDLE)
    drain(app, "app-0")
    await until(drain(app, "app-1").done, 12)


@pytest.mark.parametrize("key", ["removal-requested", "removal-status", "detached", "draining", "cleared"])
@pytest.mark.parametrize(
    "text",
    ['{"x":' + "[" * 5000, "", '{"autoscaler":"app","by":"eviction","first":900000000000,"last":900000000000}'],
    ids=["nested", "empty", "in the future"],
)
async def test_an_annotation_that_podtide_did_not_write_does_no_harm(rig, key, text):
    app = await working(rig, 2)
    app.edit("pods", {"metadata": {"annotations": {f"podtide.dev/{key}": text}}}, "app-0")
    await throughout(lambda: not app.cordoned and app.replicas == 2 and len(app.writes("pods")) <= 1, 3)
    assert await app.evict("app-0")
    await until(lambda: app.cordoned == ["app-0"])


async def test_the_last_pod_serves_until_its_replacement_does_even_past_max_scale(rig):
    app = await working(rig, 1, settings={"max-scale": 1})
    draining = drain(app, "app-0")
    await until(lambda: app.replicas == 2)
    await throughout(lambda: not app.cordoned, 11)
    assert "its replacement is not ready" in draining.refusals[-1]
    app.converge()
    app.serve_metrics(IDLE)
    await until(draining.done)
    await until(lambda: app.status["desiredScale"] == 1)


async def test_every_evicted_pod_is_cordoned_at_once_but_the_last_that_serves(rig):
    app = await working(rig, 3)
    drains = [drain(app, pod) for pod in app.pods]
    await until(lambda: len(app.cordoned) == 2, 1)
    await throughout(lambda: len(app.cordoned) == 2, 12)
    assert sum("its replacement is not ready" in each.refusals[-1] for each in drains) == 1


async def test_one_budget_is_shared_by_the_revisions_that_it_selects(rig):
    allow(rig, 0)
    apps = [await working(rig, 2, name) for name in ("one", "two")]
    await asyncio.sleep(1)
    drains = [drain(app, app.pods[0]) for app in apps]
    for count in (0, 1, 2):
        allow(rig, count)
        await throughout(lambda count=count: sum(len(app.cordoned) for app in apps) <= count, 8)
        assert sum(len(app.cordoned) for app in apps) == count
        assert sum("PodDisruptionBudget" in each.refusals[-1] for each in drains) == 2 - count


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        (None, False),
        ({}, True),
        ({"matchLabels": {"app": "b"}}, False),
        ({"matchExpressions": [{"key": "app", "operator": "In", "values": ["a"]}]}, True),
        ({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["a"]}]}, True),
        ({"matchExpressions": [{"key": "tier", "operator": "Exists"}]}, False),
        ({"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}, False),
    ],
)
def test_a_budgets_selector(selector, selected):
    assert DisruptionBudget(None, selector, 0).selects({"app": "a"}) is selected


@pytest.mark.parametrize(("limit", "event"), [("max-hold", "MaxHoldReached"), ("ceiling", "EvictionCeilingReached")])
async def test_a_limit_ends_the_wait_across_a_change_of_controller(rig, limit, event):
    rig.configure("podtide-config", {"eviction-ceiling": "1m" if limit == "ceiling" else "1h"})
    app = await working(rig, 2, policy=GUARDED + "\nmax-hold: " + ("1m" if limit == "max-hold" else "1h"))
    began = clock.now()
    drain(app, "app-0")
    await throughout(lambda: app.exists("app-0"), 32)
    await rig.restart()
    assert app.cordoned == ["app-0"]
    await until(drain(app, "app-0").done)
    assert 59 <= clock.now() - began <= 68
    await until(lambda: app.events(event))


async def test_a_pinned_pod_is_protected_with_no_policy_and_keeps_serving(rig):
    app = await rig.running(2)
    app.pin("app-0")
    draining = drain(app, "app-0")
    await throughout(lambda: app.exists("app-0") and not app.cordoned, 12)
    assert "do-not-remove" in draining.refusals[-1]


async def test_a_removal_that_cannot_be_recorded_is_refused(rig):
    app = await working(rig, 2)
    rig.store.refusals["pods"] = 500
    assert "cannot tell whether app-0 is working" in await app.evict("app-0")
    assert await app.delete_as("app-0") == 429


async def test_a_slow_api_server_leads_to_a_refusal_before_the_webhook_would_fail_open(rig):
    app = await working(rig, 2)
    rig.store.intercept = lambda call: asyncio.sleep(60 if call.method == "GET" else 0)
    assert await asyncio.wait_for(app.delete_as("app-0"), 4) == 429


async def test_a_webhook_that_is_not_reached_is_reported_on_protected_revisions_alone(rig):
    app, other = await working(rig, 1), rig.app("other", {"min-scale": 1}, pods=1)
    await throughout(lambda: not app.condition("PodsProtected"), 40)
    webhook, rig.store.webhook = rig.store.webhook, None
    await until(lambda: app.state("PodsProtected") == ("False", "WebhookUnreachable"), 60)
    assert not other.condition("PodsProtected")
    rig.store.webhook = webhook
    await until(lambda: not app.condition("PodsProtected"))
    rig.configure("podtide-config", {"webhook": "false"})
    await until(lambda: app.state("PodsProtected") == ("False", "WebhookOff"))


async def test_a_replicaset_controller_with_no_account_of_its_own_is_reported(rig):
    account = rig.store.find("serviceaccounts", *REPLICA_SET_ACCOUNT)
    rig.store.remove("serviceaccounts", *REPLICA_SET_ACCOUNT)
    app, other = await working(rig, 1), rig.app("other", {"min-scale": 1}, pods=1)
    await until(lambda: app.state("PodsProtected") == ("False", "RolloutsUnprotected"))
    assert "--use-service-account-credentials" in app.condition("PodsProtected")["message"]
    assert not other.condition("PodsProtected")
    rig.store.put("serviceaccounts", account)
    await until(lambda: not app.condition("PodsProtected"), 60)


async def test_an_account_that_cannot_be_read_is_not_reported_as_missing(rig):
    refused = []

    async def refuse_accounts(call):
        if call.plural == "serviceaccounts":
            refused.append(call)
            raise call.error(403, "forbidden")

    rig.store.intercept = refuse_accounts
    app = await working(rig, 1)
    await throughout(lambda: not app.condition("PodsProtected"), 40)
    assert refused
