"""What the controller writes, and what it leaves alone."""

import time

from autoscaler.kube.endpoint_slices import MANAGED_BY_LABEL, MIRRORING_CONTROLLER, PODTIDE
from autoscaler.kube.resources import ENDPOINT_SLICES, ENDPOINTS, POD_AUTOSCALERS, SERVICES, key_of
from tests.integration.rig import throughout, until


async def test_a_settled_revision_costs_no_writes_and_other_classes_get_none(rig):
    other = await rig.create(*rig.manifests("other", {"class": "kpa.autoscaling.knative.dev"}, replicas=1))
    app = await rig.deploy(
        "app", {"min-scale": 2, "max-scale": 2}, policy="guards: [{use: metric-above, metric: activity}]"
    )
    await until(lambda: app.condition("Ready").get("status") == "True" and app.status["actualScale"] == 2)
    # The first scrapes can fail, since a pod is Ready before it listens. The first good one is recorded.
    healthy = dict.fromkeys(("Active", "Ready", "SKSReady", "ScaleTargetInitialized"), "True")
    await until(lambda: {each["type"]: each["status"] for each in app.status["conditions"]} == healthy)
    await until(lambda: '"readers":["' in app.status["annotations"].get("podtide.dev/policies", ""))
    assert (app.status["serviceName"], app.status["desiredScale"], app.status["observedGeneration"]) == ("app", 2, 1)

    settled_at = time.time()
    await app.load(3)
    await throughout(lambda: not app.writes(settled_at), 5)
    routing = {"services", "endpoints", "endpointslices"}
    assert {w.resource for w in app.writes()} == {*routing, "deployments/scale", "podautoscalers/status"}
    assert (other.writes(), other.replicas, other.status) == ([], 1, {})


async def test_the_service_and_its_addresses_are_mended_and_go_with_the_autoscaler(rig):
    def uids():
        return {found["metadata"]["uid"] for found in map(app.manifest, (SERVICES, ENDPOINTS)) if found}

    app, slices = await rig.deploy(), rig.caches[ENDPOINT_SLICES]
    before = await until(lambda: len(uids()) == 2 and uids())
    # The API server deletes the Endpoints with it.
    await rig.api.delete(SERVICES.path(*app.key))
    await until(lambda: len(uids() - before) == 2)
    edited = await rig.api.patch(ENDPOINTS.path(*app.key), {"subsets": None})
    await until(
        lambda: (
            int((app.manifest(ENDPOINTS) or edited)["metadata"]["resourceVersion"])
            > int(edited["metadata"]["resourceVersion"])
        )
    )
    assert app.manifest(ENDPOINTS)["subsets"]

    (first,) = await until(lambda: len(slices.all()) == 1 and slices.all())
    await rig.api.delete(ENDPOINT_SLICES.path(*key_of(first)))
    await until(lambda: any(each["metadata"]["uid"] != first["metadata"]["uid"] for each in slices.all()))
    await until(lambda: app.routed)

    await rig.api.delete(POD_AUTOSCALERS.path(*app.key))
    await until(lambda: not app.manifest(SERVICES) and not app.manifest(ENDPOINTS) and not slices.all())


async def test_kubernetes_mirrors_the_endpoints_again_after_a_change_of_class(rig):
    def managers():
        return [each["metadata"]["labels"][MANAGED_BY_LABEL] for each in rig.caches[ENDPOINT_SLICES].all()]

    app = await rig.deploy()
    assert managers() == [PODTIDE]
    await app.annotate({"class": "other"})
    await until(lambda: managers() == [MIRRORING_CONTROLLER])
    address = {"ip": "192.0.2.1", "targetRef": {"kind": "Pod", "name": "successor"}}
    await rig.api.patch(ENDPOINTS.path(*app.key), {"subsets": [{"addresses": [address], "ports": [{"port": 80}]}]})
    await until(lambda: app.routed == {"successor"})

    await app.annotate({"class": "podtide"})
    await until(lambda: managers() == [PODTIDE] and app.routed and "successor" not in app.routed)
