"""The mark that keeps Knative's garbage collector from a revision whose pods may be working."""

import asyncio

import pytest

from autoscaler.kube.revisions import NO_GC_KEY, OWN_NO_GC
from tests.controller.rig import throughout, until

GUARDED = "guards: [{use: min-age, age: 1s}]"
STOCK = {"class": "kpa.autoscaling.knative.dev"}


def knative_app(rig, *, policy=GUARDED, pods=1, no_gc=None):
    annotations = {NO_GC_KEY: no_gc} if no_gc else {}
    rig.store.put("revisions", {"metadata": {"namespace": "default", "name": "app", "annotations": annotations}})
    return rig.app(settings={"min-scale": pods, "initial-scale": pods}, policy=policy, pods=pods, knative=True)


def mark_of(app):
    return app.manifest("revisions")["metadata"]["annotations"].get(NO_GC_KEY)


def set_mark(app, value):
    app.edit("revisions", {"metadata": {"annotations": {NO_GC_KEY: value}}})


async def marked_app(rig):
    app = knative_app(rig)
    await rig.start()
    await until(lambda: mark_of(app) == OWN_NO_GC)
    return app


async def lower_to_zero(app):
    app.annotate({"min-scale": 0})
    await until(lambda: app.replicas == 0)


async def test_the_mark_is_the_only_write_and_stays_until_the_last_pod_has_gone(rig):
    app = await marked_app(rig)
    assert mark_of(app).lower() == "true"
    app.edit("podautoscalers", {"spec": {"reachability": "Unreachable"}})
    await rig.restart()
    await lower_to_zero(app)
    await throughout(lambda: mark_of(app), 3)
    app.converge()
    await until(lambda: not mark_of(app))
    written = [write.body["metadata"]["annotations"] for write in app.writes("revisions")]
    assert written == [{NO_GC_KEY: OWN_NO_GC}, {NO_GC_KEY: None}]


async def test_an_unprotected_revision_is_marked_only_for_a_pinned_pod(rig):
    app = knative_app(rig, policy=None)
    await rig.start()
    await throughout(lambda: not mark_of(app), 3)
    app.pin(app.pods[0])
    await until(lambda: mark_of(app))


@pytest.mark.parametrize("value", ["true", "false"])
@pytest.mark.parametrize("is_later", [False, True], ids=["before the mark", "over the mark"])
async def test_a_users_own_value_stays(rig, value, is_later):
    app = await marked_app(rig) if is_later else knative_app(rig, no_gc=value)
    set_mark(app, value)
    await rig.restart()
    await lower_to_zero(app)
    app.converge()
    await throughout(lambda: mark_of(app) == value, 3)


async def test_a_value_that_a_user_writes_just_before_the_removal_stays(rig):
    async def write_first(call):
        if (call.method, call.plural) == ("PATCH", "revisions"):
            set_mark(app, "true")

    app = await marked_app(rig)
    rig.store.intercept = write_first
    app.annotate(STOCK)
    await until(lambda: mark_of(app) == "true")
    await throughout(lambda: mark_of(app) == "true", 3)


async def test_a_mark_that_is_removed_comes_back(rig):
    app = await marked_app(rig)
    set_mark(app, None)
    await until(lambda: mark_of(app), 1)


@pytest.mark.parametrize("change", [STOCK, {"podtide.dev/policy": None}], ids=["another class", "no guard"])
@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
async def test_the_mark_goes_with_the_protection(rig, change, is_running):
    rig.config_namespace = "knative-serving"
    app = await marked_app(rig)
    if not is_running:
        await rig.stop()
    app.annotate(change)
    if not is_running:
        await rig.start()
    await until(lambda: not mark_of(app))


async def test_a_detached_pod_keeps_the_mark_past_a_change_of_class(rig):
    rig.config_namespace = "knative-serving"
    app = await marked_app(rig)
    (pod,) = app.pods
    app.pin(pod)
    assert await app.delete_as(pod) == 404
    app.annotate(STOCK)
    await rig.restart()
    await throughout(lambda: mark_of(app), 10)
    rig.store.remove("pods", "default", pod)
    await until(lambda: not mark_of(app))


async def test_the_mark_stays_while_knative_makes_the_podautoscaler_again(rig):
    app = await marked_app(rig)
    rig.store.remove("podautoscalers", *app.key)
    await throughout(lambda: mark_of(app), 10)


async def test_a_refused_write_is_reported_and_tried_again(rig):
    rig.store.refusals["revisions"] = 403
    app = knative_app(rig)
    await rig.start()
    await until(lambda: app.events("NoGcRefused") and app.state("Ready")[0] == "True")
    rig.store.refusals.clear()
    await until(lambda: mark_of(app))


async def test_waking_does_not_wait_for_the_mark(rig):
    async def hang(call):
        if (call.method, call.plural) == ("PATCH", "revisions"):
            counts_at_write.append(app.replicas)
            await asyncio.Event().wait()

    counts_at_write, rig.store.intercept = [], hang
    rig.configure("config-autoscaler", {"allow-zero-initial-scale": "true"})
    app = knative_app(rig, pods=0)
    await rig.start()
    app.load = 1
    await until(lambda: counts_at_write)
    assert counts_at_write == [1]
    app.converge()
    await until(lambda: app.status["actualScale"] == 1, 1)
