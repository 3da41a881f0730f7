"""What Kubernetes' EndpointSlice and Endpoints controllers and its garbage collector do with a Service taken over."""

from autoscaler.kube.endpoint_slices import PODTIDE, SELECTOR_CONTROLLER
from autoscaler.kube.resources import SERVICES
from tests.integration.rig import until
from tests.integration.taken_service import TIMEOUT_S, UsersApp


async def test_no_request_fails_while_a_service_is_taken_over_gets_its_selector_again_and_goes_back(rig):
    app = await UsersApp.deployed(rig, 1)
    await app.until_answers()
    await app.load(2)
    await app.take_over()
    assert app.routed <= {pod.key.name for pod in rig.podtide("activator")}
    answered = len(app.answered_by)
    await until(lambda: len(app.answered_by) > answered + 5 or app.failures, TIMEOUT_S)

    await rig.api.patch(SERVICES.path(*app.key), {"spec": {"selector": app.spec["selector"]}})
    await until(lambda: app.condition("ServiceTakenOver").get("reason") == "SelectorRestored", TIMEOUT_S)
    await until(lambda: app.managers == {PODTIDE, SELECTOR_CONTROLLER} and app.in_endpoints == set(app.ready))
    await rig.api.patch(SERVICES.path(*app.key), {"spec": {"selector": None}})
    await app.until_taken()

    await app.give_back()
    await app.load(0)
    assert app.failures == []


async def test_the_garbage_collector_leaves_a_service_that_goes_back_from_zero_pods(rig):
    app = await UsersApp.deployed(rig, 0)
    await app.take_over()
    assert app.replicas == 0
    await app.give_back("Foreground")
    assert len(app.ready) == 1
