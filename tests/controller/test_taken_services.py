"""Taking over a user's Service and giving it back: the order of writes, the holds, and what others do meanwhile."""

import asyncio
import json

import pytest

from autoscaler.controller.routing.taken_services import RESTORED_STAYS_S
from autoscaler.kube.client import ApiError
from autoscaler.kube.endpoint_slices import PODTIDE, SELECTOR_CONTROLLER, SKIP_MIRROR_LABEL
from autoscaler.kube.podautoscalers import PORT_KEY, TARGET_PORT_KEY, parse_pod_autoscaler
from autoscaler.kube.taken_services import RECORD_KEY
from autoscaler.runtime import clock
from autoscaler.tools.install.uninstall import InUseError, prepare, prepare_by_force
from tests.controller.rig import ACTIVATOR, SYSTEM, App, throughout, until
from tests.controller.surroundings import says
from tests.controller.user_services import (
    HTTP,
    METRICS,
    SERVICE,
    TIMEOUT_S,
    UserService,
    app_with_service,
    delete,
    finalizers,
    names,
    taken_over,
)

SELECTOR = {"app": "app"}
CONDITION = "ServiceTakenOver"


@pytest.mark.parametrize("name", ["web", "app"], ids=["another name", "the PodAutoscaler's name"])
async def test_a_service_is_taken_over_with_no_gap_and_keeps_all_but_its_selector(rig, name):
    app, service = app_with_service(rig, 2, name)
    service.watch_for_outages()
    await rig.start()
    await service.taken()

    assert (names(service.addresses()), service.outages) == ([ACTIVATOR], [])
    assert service.manifest["spec"] | {"selector": SELECTOR} == service.spec
    assert "ownerReferences" not in service.manifest["metadata"]
    saved = json.loads(service.manifest["metadata"]["annotations"][RECORD_KEY])
    assert (saved["version"], saved["selector"]) == (1, SELECTOR)
    endpoints = app.manifest("endpoints", name)
    assert [each["targetRef"]["name"] for each in endpoints["subsets"][0]["addresses"]] == [ACTIVATOR]
    assert {SKIP_MIRROR_LABEL, "team"} <= endpoints["metadata"]["labels"].keys()
    assert ([each["metadata"]["name"] for each in rig.store.all("services")], app.status["serviceName"]) == (
        [name],
        name,
    )

    await until(lambda: app.replicas == 0, 90)
    await asyncio.sleep(15)
    written = len(rig.store.writes)
    await throughout(lambda: len(rig.store.writes) == written, 30)
    assert service.outages == []


async def test_no_pod_goes_while_the_selector_is_there_or_for_a_time_out_after_even_across_a_restart(rig):
    app, service = app_with_service(rig, 3, settings={"max-scale": 2})
    service.kubernetes_runs = False
    await rig.start()
    await throughout(lambda: service.selector and app.replicas == 3 and not app.cordoned, 60)
    assert "until Kubernetes has brought its EndpointSlices up to date" in says(app, CONDITION)

    service.kubernetes_runs = True
    service.sync()
    await service.taken()
    removed_at = clock.now()
    await rig.restart()
    await throughout(lambda: app.replicas == 3 and not app.cordoned, removed_at + TIMEOUT_S - 1 - clock.now())
    assert "go round the activators" in app.note("reason")
    await until(lambda: app.replicas < 3, 10)


async def test_the_selector_stays_until_an_activator_listens(rig):
    app, service = app_with_service(rig)
    rig.deaf.add(ACTIVATOR)
    await rig.start()
    await throughout(lambda: service.selector and ACTIVATOR not in names(service.addresses()), 30)
    assert "until an activator is ready" in says(app, CONDITION)
    rig.deaf.clear()
    rig.report_ports()
    await service.taken()


async def test_a_service_with_no_pod_is_taken_over_without_waking_one(rig):
    app, service = await taken_over(rig, 0)
    assert (names(service.addresses()), app.writes("deployments/scale")) == ([ACTIVATOR], [])


ENDINGS = {
    "deleted": delete,
    "annotation removed": lambda app: app.annotate({SERVICE: None}),
    "annotation mistyped": lambda app: app.annotate({SERVICE: "wbe"}),
    "another class": lambda app: app.annotate({"class": "other"}),
}


@pytest.mark.parametrize("pods", [0, 2])
@pytest.mark.parametrize("ending", ENDINGS)
async def test_the_service_goes_back_as_it_was_with_no_gap(rig, ending, pods):
    app, service = await taken_over(rig, pods)
    ENDINGS[ending](app)
    await until(lambda: service.selector)
    # Ingresses that read Endpoints see no address once the selector is back, unless a pod is ready.
    assert any(app.manifest("pods", pod)["status"]["conditions"] for pod in app.pods)
    await until(lambda: service.managers == {SELECTOR_CONTROLLER})
    await throughout(lambda: finalizers(app), 1.5)
    await until(lambda: service.is_as_written and not finalizers(app))
    assert (names(service.addresses()), service.outages) == (app.pods, [])
    assert bool(app.manifest("podautoscalers")) == (ending != "deleted")


@pytest.mark.parametrize("lands", [True, False], ids=["after the write", "before the write"])
async def test_a_controller_may_die_at_every_write(rig, lands):
    app, service = app_with_service(rig, 1)
    service.watch_for_outages()
    died, is_dying, deaths = asyncio.Event(), [False], 0

    async def die(call):
        if call.method == "GET" or call.plural not in ("services", "endpoints", "endpointslices", "podautoscalers"):
            return
        if died.is_set():
            raise ApiError("the controller has died")
        if call.subresource == "status" and TARGET_PORT_KEY not in call.body["status"].get("annotations", ()):
            return
        # Without `lands`, every other controller dies just before its first write.
        is_dying[0] = not (lands or is_dying[0])
        died.set()
        if is_dying[0]:
            raise ApiError("the controller has died")

    async def restart_until(condition):
        nonlocal deaths
        while not await until(lambda: died.is_set() or condition(), 120) or not condition():
            assert deaths < 60
            await rig.stop()
            died.clear()
            deaths += 1
            await rig.start()

    rig.store.intercept = die
    await rig.start()
    await restart_until(lambda: not service.selector and service.managers == {PODTIDE} and not app.replicas)
    delete(app)
    await restart_until(lambda: service.is_as_written and not app.manifest("podautoscalers"))
    assert (service.outages, app.replicas) == ([], 1)
    assert deaths >= 12


async def test_naming_another_service_gives_the_first_back_and_then_takes_the_second(rig):
    app, first = await taken_over(rig)
    second = UserService(app, "other")
    second.watch_for_outages()
    app.annotate({SERVICE: "other"})
    await second.taken()
    assert (first.is_as_written, first.outages, second.outages, app.replicas) == (True, [], [], 2)


async def test_a_deleted_podautoscaler_stays_until_the_activators_have_answered_its_requests(rig):
    app, service = await taken_over(rig)
    app.load = 1
    delete(app)
    await throughout(lambda: finalizers(app), 15)
    assert (service.managers, "still open" in says(app, CONDITION)) == ({SELECTOR_CONTROLLER}, True)
    app.load = 0
    await until(lambda: service.is_as_written and not app.manifest("podautoscalers"), 5)


async def test_an_uninstall_waits_for_a_service_that_is_going_back(rig):
    app, service = await taken_over(rig, 0)
    app.annotate({"class": "other"})
    with pytest.raises(InUseError, match=r"still giving these Services back.*\ndefault/web"):
        await prepare(rig.api, "knative-serving")
    await until(lambda: service.is_as_written)
    await prepare(rig.api, "knative-serving")
    # The CRD is kept, so a PodAutoscaler of another class is no reason to stop without Knative either.
    await prepare(rig.api, None)


async def test_a_forced_uninstall_gives_a_service_back_from_zero_with_no_controller(rig):
    app, service = await taken_over(rig, 0)
    await rig.stop()
    await prepare_by_force(rig.api)
    await until(lambda: service.is_as_written, 1)
    assert (names(service.addresses()), service.outages, finalizers(app)) == (app.pods, [], [])


async def test_giving_back_waits_for_a_pod_no_longer_than_the_progress_deadline(rig):
    app, service = await taken_over(rig, 0, "web", {"serving.knative.dev/progress-deadline": "30s"})
    app.add_pod = lambda: App.add_pod(app, {"status": {"conditions": []}})
    delete(app)
    await throughout(lambda: not service.selector, 29)
    assert "it waits for a ready pod" in says(app, CONDITION)
    await until(lambda: service.is_as_written and not app.manifest("podautoscalers"), 10)


async def test_a_service_goes_back_at_once_when_the_deployment_goes_too(rig):
    app, service = await taken_over(rig, 0)
    await asyncio.sleep(1)
    app.converge = lambda: None
    rig.store.remove("deployments", *app.key)
    delete(app)
    await until(lambda: service.is_as_written and not app.manifest("podautoscalers"), 3)


async def test_a_service_goes_back_although_its_podautoscaler_was_forced_away_while_no_controller_ran(rig):
    app, service = await taken_over(rig, 0)
    await rig.stop()
    rig.store.remove("podautoscalers", *app.key)
    await rig.start()
    await until(lambda: service.is_as_written and service.addresses())


@pytest.mark.parametrize(
    "restore", [lambda s: s.edit(selector=SELECTOR), UserService.apply_anew], ids=["apply", "replace"]
)
async def test_a_restored_selector_is_reported_wakes_a_pod_and_is_removed_ever_more_seldom(rig, restore):
    app, service = await taken_over(rig, 0)
    for stays_s in RESTORED_STAYS_S[:2]:
        restore(service)
        await until(lambda: app.state(CONDITION) == ("False", "SelectorRestored") and app.replicas == 1, 2)
        await throughout(lambda: service.selector and app.replicas == 1, stays_s - 3)
        assert names(service.addresses()) == [ACTIVATOR, *app.pods]
        await service.taken(5)
    assert (service.outages, len(app.events("SelectorRestored"))) == ([], 2)

    restore(service)
    await until(lambda: "after 15m" in says(app, CONDITION))
    service.edit(selector=None)
    await service.taken(2)
    delete(app)
    await until(lambda: service.is_as_written)


async def test_a_selector_that_now_picks_other_pods_wins(rig):
    app, service = await taken_over(rig)
    rig.add_pod(
        app.key._replace(name="green"), "green-0", [{"name": "app"}], {"metadata": {"labels": {"app": "green"}}}
    )
    service.spec["selector"] = {"app": "green"}
    service.edit(selector={"app": "green"})
    await until(lambda: service.is_as_written and app.state("Active") == ("False", "OtherPods"))
    assert (names(service.addresses()), service.outages) == (["green-0"], [])


async def test_a_service_that_is_deleted_and_made_again_is_taken_over_again(rig):
    app, service = await taken_over(rig, 0)
    service.delete()
    await until(lambda: app.state("Active") == ("False", "ServiceNotFound"))
    assert (service.slices(), finalizers(app)) == ([], [])
    service.apply_anew()
    await service.taken(10)
    assert names(service.addresses()) == [ACTIVATOR]


async def test_addresses_that_are_edited_or_deleted_are_written_again(rig):
    app, service = await taken_over(rig)
    rig.store.remove("endpointslices", "default", "web-podtide-ipv4-0")
    app.edit("endpoints", {"subsets": None, "metadata": {"labels": None}}, "web")
    await until(lambda: service.addresses() and app.manifest("endpoints", "web").get("subsets"), 2)
    rig.add_activator("second")
    rig.report_ports()
    rig.store.remove("pods", SYSTEM, ACTIVATOR)
    await until(lambda: names(service.addresses()) == ["second"])


async def test_a_metrics_port_leads_to_the_pods_and_does_not_keep_them(rig):
    app, service = await taken_over(rig, ports=[HTTP, METRICS])
    assert names(service.addresses()) == [ACTIVATOR]
    assert service.addresses("metrics") == {(pod, 9090) for pod in app.pods}
    await until(lambda: not app.pods and not service.addresses("metrics"), 60)


@pytest.mark.parametrize("target", [3000, "http"])
async def test_the_target_port_of_an_unnamed_port_is_the_apps_port_while_the_service_is_taken(rig, target):
    def port():
        return parse_pod_autoscaler(app.manifest("podautoscalers")).annotations.get(PORT_KEY)

    app, service = await taken_over(rig, ports=[{"port": 80, "targetPort": target}])
    assert (port(), names(service.addresses())) == (str(target), [ACTIVATOR])
    service.edit(ports=[{"port": 80, "targetPort": 4000}])
    await until(lambda: port() == "4000")
    app.annotate({SERVICE: None})
    await until(lambda: port() is None)


async def test_a_second_request_port_gives_the_service_back_until_one_is_chosen(rig):
    app, service = await taken_over(rig)
    service.spec["ports"] = [HTTP, {"name": "api", "port": 81, "targetPort": 8081}]
    service.edit(ports=service.spec["ports"])
    await until(lambda: service.is_as_written and app.state("Active") == ("False", "SeveralPorts"))
    app.annotate({PORT_KEY: "http"})
    await service.taken()
    assert (names(service.addresses()), names(service.addresses("api")), service.outages) == ([ACTIVATOR], app.pods, [])


async def test_a_record_of_a_later_version_is_kept_until_the_selector_is_set_again(rig):
    app, service = await taken_over(rig)
    later = {"annotations": {RECORD_KEY: '{"version": 2}'}}
    app.edit("services", {"metadata": later}, "web")
    delete(app)
    await throughout(lambda: later.items() <= service.manifest["metadata"].items(), 10)
    assert app.state(CONDITION) == ("False", "SelectorUnreadable")
    service.edit(selector=SELECTOR)
    await until(lambda: service.is_as_written and not app.manifest("podautoscalers"))
    assert service.outages == []


async def test_the_selector_stays_while_the_slices_are_refused(rig):
    app, service = app_with_service(rig)
    rig.store.refusals["endpointslices"] = 403
    await rig.start()
    await throughout(lambda: service.selector, 15)
    assert app.state(CONDITION) == ("False", "WriteRefused")
    rig.store.refusals.clear()
    await service.taken()
