"""Services that podtide does not take over, and what becomes of the pods meanwhile."""

import pytest

from tests.controller.rig import ACTIVATOR, throughout, until
from tests.controller.surroundings import says
from tests.controller.user_services import SERVICE, UserService, app_with_service, delete, finalizers, taken_over

SELECTOR = {"app": "app"}
CONDITION = "ServiceTakenOver"


@pytest.mark.parametrize(
    ("settings", "spec", "reason", "words"),
    [
        pytest.param({SERVICE: "wbe"}, {}, "ServiceNotFound", "'wbe', but that Service does not exist", id="typo"),
        pytest.param({SERVICE: "../web"}, {}, "ServiceNotFound", "with no domain or port", id="no name"),
        pytest.param({}, {"clusterIP": "None"}, "UnsupportedService", "headless", id="headless"),
        pytest.param({}, {"selector": {"app": "db"}}, "OtherPods", "selects app=db", id="another selector"),
    ],
)
async def test_a_service_that_cannot_be_taken_is_left_alone_and_so_are_the_pods(rig, settings, spec, reason, words):
    app, service = app_with_service(rig, 3, settings=settings, **spec)
    await rig.start()
    await throughout(lambda: service.is_as_written and app.replicas == 3, 40)
    assert (app.state("Ready"), finalizers(app), len(rig.store.all("services"))) == (("False", reason), None, 1)
    assert words in says(app, "Ready")


async def test_a_service_that_also_selects_a_canary_is_not_taken_until_that_has_gone(rig):
    app, service = app_with_service(rig)
    rig.add_pod(app.key._replace(name="canary"), "canary-0", [{"name": "app"}], {"metadata": {"labels": SELECTOR}})
    await rig.start()
    await until(lambda: "also selects pod canary-0" in says(app, "Ready"))
    rig.store.remove("pods", "default", "canary-0")
    await service.taken()


async def test_a_service_with_no_selector_is_taken_only_if_it_has_no_addresses(rig):
    app, service = app_with_service(rig)
    service.edit(selector=None)
    await rig.start()
    await until(lambda: "has no selector, and addresses that podtide did not write" in says(app, "Ready"))
    rig.store.remove("endpointslices", "default", "web-x7k2p")
    await service.taken()
    delete(app)
    await until(lambda: not app.manifest("podautoscalers"))
    assert (service.selector, service.slices(), app.manifest("endpoints", "web")) == (None, [], {})


async def test_a_service_of_another_podautoscaler_is_not_taken(rig):
    app, service = await taken_over(rig)
    rig.app("plain")
    second, third = rig.app("second", {SERVICE: "web"}), rig.app("third", {SERVICE: "plain"})
    await until(lambda: second.state("Ready") == third.state("Ready") == ("False", "ServiceTaken"))
    assert "already leads to PodAutoscaler app" in says(second, "Ready")
    assert (service.outages, app.condition(CONDITION)) == ([], {})


@pytest.mark.parametrize("name", ["app", "web"])
async def test_a_podautoscaler_keeps_the_service_that_it_had_before_the_annotation(rig, name):
    app, service = app_with_service(rig, settings={SERVICE: None})
    await rig.start()
    await until(lambda: app.routed)
    app.annotate({SERVICE: name})
    await (service.taken() if name == "web" else until(lambda: app.replicas == 0, 60))
    rig.add_activator("second")
    rig.report_ports()
    await until(lambda: app.routed == [ACTIVATOR, "second"])


async def test_a_service_of_the_same_name_keeps_its_pods_and_the_condition_names_the_annotation(rig):
    app, service = app_with_service(rig, 3, "app", {SERVICE: None})
    await rig.start()
    await throughout(lambda: service.is_as_written and app.replicas == 3, 40)
    assert "set the annotation podtide.dev/service to 'app'" in says(app, "Ready")
    service.delete()
    await until(lambda: app.replicas == 0, 60)


async def test_no_pod_goes_over_a_misspelt_annotation(rig):
    app, _ = app_with_service(rig, 3, settings={SERVICE: None, "podtide.dev/sevice": "web"})
    await rig.start()
    await throughout(lambda: app.replicas == 3, 40)
    assert "did you mean 'service'?" in says(app, "SettingsValid")


async def test_a_knative_revision_takes_no_service(rig):
    app = rig.app(settings={SERVICE: "web"}, knative=True)
    service = UserService(app, "web")
    await rig.start()
    await until(lambda: "Knative routes to its revisions itself" in says(app, "SettingsValid") and app.routed)
    await throughout(lambda: service.is_as_written, 5)
