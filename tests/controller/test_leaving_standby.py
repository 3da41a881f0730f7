"""Whoever gets a revision after podtide finds no pod asleep: another class, a Service's selector, or no one."""

import asyncio

import pytest

from autoscaler.controller.routing.class_change import REVISION_UID_LABEL
from autoscaler.controller.scraping.fetch import RefusedError
from autoscaler.tools.install.uninstall import InUseError, prepare, prepare_by_force
from tests.controller.rig import throughout, until
from tests.controller.surroundings import address_of, deploy
from tests.controller.test_standby import BURSTABLE, STANDBY, WITH_CALLS, asleep, cpu, on_standby, record
from tests.controller.user_services import app_with_service

STOCK = {"class": "kpa.autoscaling.knative.dev"}


def slow_calls(rig):
    rig.call = lambda *_: asyncio.sleep(3)


def is_any_marked(app):
    return any(record(app, pod).standby for pod in app.pods)


async def asleep_under_knative(rig):
    app = deploy(rig, 1, policy=WITH_CALLS, resources=BURSTABLE, knative=True)
    app.edit("podautoscalers", {"metadata": {"labels": {REVISION_UID_LABEL: "revision"}}})
    app.annotate({"min-scale": 0})
    await rig.start()
    await until(lambda: on_standby(app) and app.state("Active")[0] == "False", 90)
    rig.store.put("serverlessservices", {"metadata": {"name": "app", "namespace": "default"}})
    return app


def is_handed_over(app):
    return app.manifest("services")["metadata"]["ownerReferences"][0]["kind"] == "ServerlessService"


async def test_the_stock_class_gets_the_service_once_the_pod_is_awake_and_does_not_find_it_inactive(rig):
    app = await asleep_under_knative(rig)
    slow_calls(rig)
    app.annotate(STOCK)
    await throughout(lambda: not is_handed_over(app), 2.5)
    assert app.state("Active")[0] == "Unknown"
    await until(lambda: is_handed_over(app))
    assert (is_any_marked(app), cpu(app, "app-0")) == (False, (500, 1000))


async def test_a_pod_that_cannot_be_woken_for_the_next_class_is_deleted(rig):
    app = await asleep_under_knative(rig)
    rig.call_errors[address_of(app, "app-0")] = RefusedError("answered 500")
    app.annotate(STOCK)
    await until(lambda: is_handed_over(app), 60)
    assert "app-0" not in app.pods


@pytest.mark.parametrize("awake", [0, 1])
async def test_a_service_gets_its_selector_back_only_once_no_pod_sleeps(rig, awake):
    app, service = app_with_service(rig, awake + 1, settings={"podtide.dev/policy": WITH_CALLS, "min-scale": awake})
    selected_asleep = []
    for plural in ("pods", "services"):
        rig.store.listen(plural, lambda *_: selected_asleep.append(bool(service.selector) and is_any_marked(app)))
    await rig.start()
    await service.taken()
    service.watch_for_outages()
    await until(lambda: on_standby(app), 90)
    slow_calls(rig)
    rig.store.delete("podautoscalers", *app.key)
    await until(lambda: service.is_as_written, 90)
    assert (any(selected_asleep), service.outages) == (False, [])


async def test_a_selector_that_someone_restores_wakes_the_pods(rig):
    app, service = app_with_service(rig, 2, settings={"podtide.dev/policy": WITH_CALLS, "min-scale": 1})
    await rig.start()
    await until(lambda: on_standby(app), 90)
    service.edit(selector={"app": "app"})
    await until(lambda: not is_any_marked(app), 1)
    await throughout(lambda: not is_any_marked(app), 50)


async def test_an_uninstall_waits_for_the_last_pod_to_wake(rig):
    app = await asleep(rig, WITH_CALLS)
    slow_calls(rig)
    app.annotate(STOCK)
    await asyncio.sleep(1)
    rig.store.remove("services", *app.key)
    with pytest.raises(InUseError, match=r"yet to wake these pods.*\ndefault/app-0"):
        await prepare(rig.api, None)
    await until(lambda: not is_any_marked(app))
    await prepare(rig.api, None)


async def test_a_forced_uninstall_restores_a_pod_with_no_controller(rig):
    app = await asleep(rig, STANDBY)
    await rig.stop()
    await prepare_by_force(rig.api)
    assert (cpu(app, "app-0"), record(app, "app-0").annotations) == ((500, 1000), {})


async def test_a_forced_uninstall_deletes_a_pod_whose_app_sleeps(rig):
    app = await asleep(rig, WITH_CALLS)
    await rig.stop()
    await prepare_by_force(rig.api)
    assert ("app-0" in app.pods, app.replicas) == (False, 1)
