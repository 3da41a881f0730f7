"""Which paths the activators are told to refuse, and that they stay in the request path to do so."""

import pytest

from autoscaler.kube.podautoscalers import parse_pod_autoscaler
from tests.controller.rig import ACTIVATOR, SYSTEM, throughout, until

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
