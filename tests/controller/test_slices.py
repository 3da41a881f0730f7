"""podtide's own EndpointSlices: their content, the order of writes, and giving them back to Kubernetes' mirroring."""

import asyncio

import pytest

from autoscaler.controller.routing.slices import NAMES_TRIED, slices_of
from autoscaler.kube.endpoint_slices import (
    MANAGED_BY_LABEL,
    MIRRORING_CONTROLLER,
    PODTIDE,
    SERVICE_NAME_LABEL,
    SKIP_MIRROR_LABEL,
)
from autoscaler.kube.owned import OWNED_LABEL
from tests.controller.rig import ACTIVATOR, SYSTEM, throughout, until
from tests.in_memory.store import merged

SLICE = "app-podtide-ipv4-0"
ROUTING = ("endpointslices", "endpoints", "delete endpointslices")


def subset(port, ips):
    return {"ports": [{"name": "http", "port": port}], "addresses": [{"ip": ip} for ip in ips]}


def labels(app, plural, name=None):
    return app.manifest(plural, name).get("metadata", {}).get("labels", {})


def manager(app):
    return labels(app, "endpointslices", f"{app.key.name}-podtide-ipv4-0").get(MANAGED_BY_LABEL)


def is_mirrored(app):
    return SKIP_MIRROR_LABEL not in labels(app, "endpoints")


def listed(app, name=SLICE):
    endpoints = app.manifest("endpointslices", name).get("endpoints", ())
    return [each["targetRef"]["name"] for each in endpoints if "targetRef" in each]


def put_slice(app, name, managed_by, *ips):
    given = {OWNED_LABEL: "true", SERVICE_NAME_LABEL: app.key.name, MANAGED_BY_LABEL: managed_by}
    metadata = {"name": name, "namespace": app.key.namespace, "labels": given}
    endpoints = [{"addresses": [ip]} for ip in ips]
    app.store.put("endpointslices", {"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints})


def test_slices_are_split_by_address_type_port_and_size():
    many = [f"10.0.{number // 250}.{number % 250}" for number in range(2001)]
    slices = slices_of([subset(8012, [*many, "fd00::1"]), subset(8080, ["10.9.0.1"])])
    assert [(each["addressType"], each["ports"][0]["port"], len(each["endpoints"])) for each in slices] == [
        ("IPv4", 8012, 1000),
        ("IPv4", 8012, 1000),
        ("IPv4", 8012, 1),
        ("IPv6", 8012, 1),
        ("IPv4", 8080, 1),
    ]
    addresses = [ip for each in slices for endpoint in each["endpoints"] for ip in endpoint["addresses"]]
    assert sorted(addresses) == sorted([*many, "fd00::1", "10.9.0.1"])
    assert slices_of([]) == [{"addressType": "IPv4", "ports": [], "endpoints": []}]


async def test_each_address_type_has_a_slice_for_as_long_as_it_has_an_address(rig):
    app = await rig.running(1)
    rig.add_activator("second")
    rig.store.edit("pods", SYSTEM, "second", {"status": {"podIP": "fd00::2"}})
    await until(lambda: listed(app) == [ACTIVATOR] and listed(app, "app-podtide-ipv6-0") == ["second"])
    rig.store.remove("pods", SYSTEM, ACTIVATOR)
    await until(lambda: not app.manifest("endpointslices", SLICE))
    assert listed(app, "app-podtide-ipv6-0") == ["second"]


async def test_an_activator_is_listed_with_its_pod_and_then_without_for_an_istio_that_cannot_see_that_pod(rig):
    app = await rig.running(1)
    await until(lambda: app.routed == listed(app) == [ACTIVATOR])
    first, second = app.manifest("endpointslices", SLICE)["endpoints"]
    assert first == {**second, "targetRef": first["targetRef"]}
    assert "targetRef" not in second


async def test_a_revisions_own_pod_is_listed_once(rig):
    app = await rig.running(1, settings={"target-burst-capacity": 0}, knative=True)
    await until(lambda: listed(app) not in ([], [ACTIVATOR]))
    assert len(app.manifest("endpointslices", SLICE)["endpoints"]) == 1


async def test_the_slice_is_written_before_mirroring_is_turned_off_and_only_once(rig):
    app = await rig.running(1)
    await until(lambda: app.routed == listed(app) == [ACTIVATOR])
    assert (manager(app), is_mirrored(app)) == (PODTIDE, False)
    assert app.writes(*ROUTING)[0].resource == "endpointslices"
    written = len(app.writes(*ROUTING))
    await rig.restart()
    await throughout(lambda: len(app.writes(*ROUTING)) == written, 5)


@pytest.mark.parametrize(
    "edit",
    [
        {"endpoints": []},
        {"ports": [{"name": "other", "port": 1}]},
        {"metadata": {"ownerReferences": None}},
        {"metadata": {"labels": {MANAGED_BY_LABEL: "someone"}}},
        {"metadata": {"labels": {SERVICE_NAME_LABEL: "other"}}},
        {"metadata": {"labels": {SERVICE_NAME_LABEL: None}}},
        None,
    ],
    ids=str,
)
async def test_a_slice_that_is_edited_or_deleted_is_repaired(rig, edit):
    def current():
        return merged(app.manifest("endpointslices", SLICE), {"metadata": set_by_the_server})

    set_by_the_server = dict.fromkeys(("resourceVersion", "uid", "creationTimestamp"))
    app = await rig.running(1)
    await until(lambda: listed(app))
    before = current()
    if edit:
        app.edit("endpointslices", edit, SLICE)
    else:
        rig.store.remove("endpointslices", "default", SLICE)
    await until(lambda: current() == before)


async def test_a_surplus_slice_of_ours_goes_and_someone_elses_stays(rig):
    app = await rig.running(1)
    put_slice(app, "theirs", "example.com", "192.0.2.99")
    put_slice(app, "app-podtide-ipv4-1", PODTIDE, "192.0.2.99")
    await until(lambda: not app.manifest("endpointslices", "app-podtide-ipv4-1"))
    assert app.manifest("endpointslices", "theirs")


async def test_someone_elses_slices_are_left_and_if_they_have_every_name_kubernetes_mirrors(rig):
    app = rig.app()
    names = [f"app-podtide-ipv4-{number}" for number in range(NAMES_TRIED)]
    for name in names:
        put_slice(app, name, "example.com")
    await rig.start()
    await until(lambda: app.events("EndpointSliceRefused") and app.routed)
    assert f"EndpointSlice default/{names[-1]} exists" in app.events("EndpointSliceRefused")[0]
    assert is_mirrored(app)
    rig.store.remove("endpointslices", "default", names[3])
    await until(lambda: listed(app, names[3]) and not is_mirrored(app))
    assert manager(app) == "example.com"


async def test_while_slices_are_refused_the_mirror_takes_their_place(rig):
    app = await rig.running(1)
    await until(lambda: listed(app))
    rig.store.refusals["endpointslices"] = 403
    rig.add_activator("second")
    await until(lambda: "second" in app.routed and is_mirrored(app) and app.events("EndpointSliceRefused"))
    await throughout(lambda: listed(app) == [ACTIVATOR], 6)
    put_slice(app, "app-mirror", MIRRORING_CONTROLLER)
    await until(lambda: not app.manifest("endpointslices", SLICE))

    rig.store.refusals.clear()
    await until(lambda: listed(app) == [ACTIVATOR, "second"] and not app.manifest("endpointslices", "app-mirror"))
    assert not is_mirrored(app)


async def test_a_cordoned_pod_stays_until_it_has_left_every_slice(rig):
    rig.store.refusals["endpointslices"] = 403
    app = await rig.running(2, settings={"target-burst-capacity": 0}, knative=True)
    app.load = 1
    await until(lambda: app.routed == app.pods)
    ips = {pod: app.manifest("pods", pod)["status"]["podIP"] for pod in app.pods}
    put_slice(app, "app-mirror", MIRRORING_CONTROLLER, *ips.values())
    app.annotate({"min-scale": 1, "max-scale": 1})
    (kept,) = await until(lambda: len(app.routed) == 1 and app.routed)
    await throughout(lambda: app.replicas == 2, 15)
    put_slice(app, "app-mirror", MIRRORING_CONTROLLER, ips[kept])
    await until(lambda: app.replicas == 1)


async def test_a_slice_that_was_given_back_is_replaced_since_kubernetes_may_delete_it(rig):
    app = await rig.running(1)
    await until(lambda: listed(app))
    app.annotate({"class": "other"})
    await until(lambda: manager(app) == MIRRORING_CONTROLLER)
    app.annotate({"class": "podtide"})
    await until(lambda: listed(app, "app-podtide-ipv4-1") and not is_mirrored(app) and manager(app) is None)
    await throughout(lambda: manager(app) is None, 5)


@pytest.mark.parametrize("how", ["class", "orphan"])
async def test_a_revision_that_leaves_podtide_is_given_back(rig, how):
    app = await rig.running(1)
    await until(lambda: listed(app))
    if how == "class":
        app.annotate({"class": "other"})
    else:
        rig.store.remove("podautoscalers", *app.key)
        await until(lambda: app.revision is None)
        app.edit("endpoints", {"metadata": {"ownerReferences": None}})
    await until(lambda: manager(app) == MIRRORING_CONTROLLER and is_mirrored(app))
    assert app.manifest("endpointslices", SLICE)["metadata"]["ownerReferences"][0]["kind"] == "Endpoints"


async def test_a_wake_up_does_not_wait_for_slices(rig):
    apps = [rig.app(f"app{number}", {"initial-scale": 0}) for number in range(40)]
    await rig.start()
    await until(lambda: all(app.routed for app in apps))
    stuck = []

    async def hang(call):
        if (call.method, call.plural) == ("PATCH", "endpointslices"):
            stuck.append(call)
            await asyncio.Future()

    rig.store.intercept = hang
    rig.add_activator("second")
    await until(lambda: stuck)
    assert apps[-1].replicas == 0
    apps[-1].demand = {"waiting": 1}
    await until(lambda: apps[-1].replicas == 1)
