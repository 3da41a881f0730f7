"""Where requests and scrapes are sent."""

from tests.controller.rig import ACTIVATOR, SYSTEM, throughout, until

PORT = "podtide.dev/port"
SIDECAR_FIRST = [
    {"name": "stats", "ports": [{"name": "metrics", "containerPort": 9102}]},
    {"name": "app", "ports": [{"containerPort": 3000}, {"name": "other", "containerPort": 4000}]},
]


async def test_the_endpoints_and_scrapes_use_the_apps_port_unless_the_annotation_gives_another(rig):
    app = rig.app(settings={"min-scale": 1}, policy="recommenders: [window, {use: gauge, metric: jobs, target: 1}]")
    app.edit("deployments", {"spec": {"replicas": 1, "template": {"spec": {"containers": SIDECAR_FIRST}}}})
    app.converge()
    # With no activator, the Endpoints list the pods.
    rig.store.remove("pods", SYSTEM, ACTIVATOR)
    await rig.start(linked=False)

    def uses(port):
        listed = [each["ports"][0]["port"] for each in app.manifest("endpoints").get("subsets", ())]
        return listed == [port] and f":{port}/metrics" in app.condition("MetricsReadable").get("message", "")

    for value, port in ((None, 3000), ("other", 4000), (5000, 5000), ("absent", 3000)):
        app.annotate({PORT: value})
        await until(lambda port=port: uses(port))
    assert app.state("SettingsValid") == ("False", "PortNotFound")


async def test_a_name_that_no_port_has_is_reported_before_any_pod_runs(rig):
    app = rig.app(settings={PORT: "htpp"})
    await rig.start()
    await until(lambda: app.state("SettingsValid") == ("False", "PortNotFound"))
    assert all(words in app.condition("SettingsValid")["message"] for words in (PORT, "'htpp'", "(http)"))
    app.annotate({PORT: "http"})
    await until(lambda: not app.condition("SettingsValid"))


async def test_health_paths_keep_the_activator_in_the_path(rig):
    app = await rig.running(1, settings={"target-burst-capacity": 0}, knative=True)
    app.load = 1
    await until(lambda: app.routed == app.pods)
    app.annotate({"podtide.dev/health-paths": "/ready"})
    await until(lambda: app.routed == [ACTIVATOR])


async def test_where_two_containers_could_serve_the_pods_stay_and_get_nothing_until_the_port_is_named(rig):
    app = rig.app()
    proxy = {"name": "oauth2-proxy", "ports": [{"name": "auth", "containerPort": 4180}]}
    app.edit("deployments", {"spec": {"replicas": 2, "template": {"spec": {"containers": [*SIDECAR_FIRST, proxy]}}}})
    app.converge()
    await rig.start()
    await until(lambda: app.state("ScaleDownAllowed") == ("False", "PortUnknown"))
    assert all(words in app.condition("SettingsValid")["message"] for words in (PORT, "app, oauth2-proxy"))
    await throughout(lambda: app.replicas == 2 and not app.cordoned, 120)
    app.annotate({PORT: "auth"})
    await until(lambda: not app.condition("SettingsValid") and app.replicas < 2, 60)


async def test_with_no_activator_the_service_does_not_guess_a_port_either(rig):
    app = rig.app(settings={"min-scale": 1})
    containers = [*SIDECAR_FIRST, {"name": "gate", "ports": [{"containerPort": 4180}]}]
    app.edit("deployments", {"spec": {"replicas": 1, "template": {"spec": {"containers": containers}}}})
    app.converge()
    rig.store.remove("pods", SYSTEM, ACTIVATOR)
    await rig.start(linked=False)
    await until(lambda: app.condition("SettingsValid"))
    await throughout(lambda: not app.routed, 10)
    app.annotate({PORT: 4180})
    await until(lambda: app.routed == app.pods)
