"""Which paths the activators are told to refuse, and that they stay in the request path to do so."""

import pytest

from autoscaler.kube.endpoint_slices import MANAGED_BY_LABEL, PODTIDE
from autoscaler.kube.podautoscalers import parse_pod_autoscaler
from tests.controller.rig import ACTIVATOR, SYSTEM, throughout, until
from tests.controller.user_services import SERVICE, app_with_service

POLICY, PROFILE = "podtide.dev/policy", "podtide.dev/profile"


def drain(port, path="/drain"):
    return f"drain: {{port: {port}, path: {path}}}\nfinishes-in-grace-period: true"


def private(app):
    """As an activator reads them."""
    return parse_pod_autoscaler(app.manifest("podautoscalers")).private_paths


async def test_a_drain_on_the_serving_port_is_private_from_any_origin_until_it_is_opened(rig):
    rig.configure("podtide-profiles", {"jobs": drain(8080, "/stop")})
    app = rig.app(policy=drain(8080))
    await rig.start()
    await until(lambda: private(app) == ("/drain",))
    app.annotate({POLICY: None, PROFILE: "jobs"})
    await until(lambda: private(app) == ("/stop",))
    rig.configure("podtide-profiles", {"jobs": drain(8080, "/halt")})
    await until(lambda: private(app) == ("/halt",))
    app.annotate({"podtide.dev/public-paths": "/halt"})
    await until(lambda: not private(app))


@pytest.mark.parametrize(
    ("sidecar", "port", "paths"),
    [("fluent-bit", 8080, ()), ("fluent-bit", 8081, ("/drain",)), ("gate", 8080, ("/drain",))],
)
async def test_a_port_of_its_own_is_private_only_if_requests_could_get_there(rig, sidecar, port, paths):
    app = rig.app(settings={PROFILE: "worker", "podtide.dev/port": port})
    containers = [*app.manifest("deployments")["spec"]["template"]["spec"]["containers"], {"name": sidecar}]
    app.edit("deployments", {"spec": {"template": {"spec": {"containers": containers}}}})
    await rig.start()
    await until(lambda: app.note("reason"))
    assert private(app) == paths


async def test_under_knative_requests_never_bypass_the_activator(rig):
    app = await rig.running(1, settings={"target-burst-capacity": 0}, knative=True, policy=drain(8081))
    app.load = 1
    await until(lambda: app.routed == app.pods)
    app.annotate({POLICY: drain(8080)})
    await until(lambda: app.routed == [ACTIVATOR])
    rig.store.remove("pods", SYSTEM, ACTIVATOR)
    await throughout(lambda: not set(app.routed) & set(app.pods), 20)


async def test_a_pod_of_an_earlier_template_keeps_its_path_private(rig):
    app = await rig.running(1, settings={"min-scale": 1}, policy=drain(8080))
    await throughout(lambda: private(app) == ("/drain",), 300)
    app.annotate({POLICY: drain(8080, "/stop")})
    app.edit("deployments", {"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}})
    await until(lambda: private(app) == ("/drain", "/stop"))
    await throughout(lambda: private(app) == ("/drain", "/stop"), 300)


@pytest.mark.parametrize("takes_service", [False, True])
async def test_the_paths_are_private_before_any_address_leads_to_the_activators(rig, takes_service):
    app, _ = app_with_service(rig) if takes_service else (rig.app(pods=1), None)
    app.annotate({POLICY: drain(8080)})
    seen = []

    def note(*_):
        if any(each["metadata"]["labels"][MANAGED_BY_LABEL] == PODTIDE for each in rig.store.all("endpointslices")):
            seen.append(private(app))

    rig.store.listen("endpointslices", note)
    await rig.start()
    await until(lambda: seen)
    assert set(seen) == {("/drain",)}


async def test_a_new_pod_autoscaler_leads_past_no_missing_activator(rig):
    rig.store.remove("pods", SYSTEM, ACTIVATOR)
    app, seen = rig.app(pods=1, policy=drain(8080)), set()
    rig.store.listen("endpoints", lambda *_: seen.update(app.routed))
    await rig.start(linked=False)
    await until(lambda: private(app) and app.manifest("endpoints"))
    assert not seen


async def test_a_path_becomes_private_while_a_service_is_refused(rig):
    app = await rig.running(1)
    await until(lambda: app.routed == [ACTIVATOR])
    app.annotate({SERVICE: "missing"})
    await until(lambda: app.state("Ready") == ("False", "ServiceNotFound"))
    app.annotate({POLICY: drain(8080)})
    await until(lambda: private(app) == ("/drain",))
    assert app.routed == [ACTIVATOR]
