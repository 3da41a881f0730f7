import asyncio

from autoscaler.kube.resources import CONFIG_MAPS, DEPLOYMENTS, POD_AUTOSCALERS, REVISIONS, SERVICES
from tests.integration.queues import redis_in
from tests.integration.rig import throughout, until
from tests.knative.revisions import CONFIG, config_map, create_revision, recorded


async def test_a_new_revision_is_not_inactive_before_it_has_its_initial_scale(rig):
    app = await create_revision(rig, settings={"initial-scale": 3}, env={"START_DELAY_S": "1"}, wait=False)
    statuses = []
    rig.caches[POD_AUTOSCALERS].listen(lambda _, new: new and statuses.append(app.condition("Active").get("status")))
    await until(lambda: app.condition("ScaleTargetInitialized").get("status") == "True")
    assert (app.status["actualScale"], app.status["serviceName"], "False" in statuses) == (3, "app", False)
    assert app.manifest(SERVICES)["spec"]["ports"] == recorded("kpa-svc-active", "app")["spec"]["ports"][:1]

    await until(lambda: app.replicas == 0)
    assert (app.condition("Ready")["reason"], app.condition("ScaleTargetInitialized")["status"]) == (
        "NoTraffic",
        "True",
    )
    await rig.api.delete(REVISIONS.path(*app.key))
    await until(lambda: not any(map(app.manifest, (POD_AUTOSCALERS, DEPLOYMENTS, SERVICES))), 90)


async def test_initial_scale_zero_serves_before_the_kubelet_calls_the_pod_ready(rig):
    def slow_kubelet(app, sidecar):
        sidecar["readinessProbe"]["initialDelaySeconds"] = 60

    app = await create_revision(rig, settings={"initial-scale": 0}, edit=slow_kubelet)
    assert app.replicas == 0
    pod = await app.call()
    assert (list(app.pods), app.ready) == ([pod], [])


async def test_config_edits_apply_live_and_what_is_unsupported_is_reported(rig):
    app, hidden = await asyncio.gather(create_revision(rig), create_revision(rig, "hidden", env={"MESH": "1"}))
    await until(lambda: hidden.condition("Supported").get("reason") == "PodsHidden" and hidden.events("PodsHidden"))
    assert "answered 503" in hidden.condition("Supported")["message"]
    try:
        rig.sandbox.apply(
            config_map("config-autoscaler", {**CONFIG, "min-scale": "2"}),
            config_map("config-network", {"mesh-compatibility-mode": "enabled"}),
        )
        await until(lambda: app.replicas == 2 and app.condition("Supported").get("reason") == "PodsHidden")
        await until(lambda: [event["type"] for event in app.events("PodsHidden")] == ["Warning"])
    finally:
        rig.sandbox.apply(config_map("config-autoscaler", CONFIG))
        await rig.api.delete(CONFIG_MAPS.path("knative-serving", "config-network"))
    await until(lambda: not app.condition("Supported") and app.replicas < 2)


async def test_without_an_activator_there_is_no_step_to_zero(rig):
    idle, asleep = await asyncio.gather(
        create_revision(rig, "idle", {"min-scale": 1}), create_revision(rig, "asleep", {"initial-scale": 0})
    )
    async with rig.scaled("activator", 0):
        await idle.annotate({"min-scale": 0})
        await until(lambda: all(app.condition("ActivatorAvailable").get("status") == "False" for app in (idle, asleep)))
        await until(lambda: idle.condition("Active")["status"] == "False")
        await throughout(lambda: idle.replicas == 1 and idle.routed == set(idle.ready), 6)
        assert await idle.call()
    await until(lambda: idle.replicas == 0 and not asleep.condition("ActivatorAvailable"))


async def test_a_signal_wakes_it_and_lets_it_go_with_no_request(rig):
    async with redis_in(rig) as (_, redis):
        policy = f"signals: {{a: {{source: jobs-{rig.namespace}, list: a}}}}\n"
        policy += "recommenders: [{use: signal, name: a, target: 1}]"
        app = await create_revision(rig, settings={"initial-scale": 0, "podtide.dev/policy": policy})
        await redis.rpush("a", 1, 2)
        await until(lambda: len(app.ready) == 2 and app.condition("Ready").get("status") == "True")
        await redis.delete("a")
        await until(lambda: not app.pods, 60)
