"""Without Knative each revision has a port of its own on the activators."""

import asyncio
import json

import pytest

from autoscaler.controller.routing.port_plan import LINGER_S, QUARANTINE_S, PortPlanner
from autoscaler.kube.resources import Key
from autoscaler.wire.placement import SHARDS, shard_of
from autoscaler.wire.port_table import (
    REVISION_PORTS,
    SIDECAR_PORTS,
    TABLE_KEY,
    Assignment,
    as_bits,
    from_bits,
    parse_port_table,
    ports_of,
    table_metadata,
    table_name,
)
from tests.controller.rig import ACTIVATOR, SYSTEM, throughout, until


def lease_of(app):
    return app.store.find("leases", SYSTEM, table_name(shard_of(app.key)))


def entry_of(app):
    lease = lease_of(app)
    return next((each for each in parse_port_table(lease).assignments if each.key == app.key), None) if lease else None


def routed(app):
    """Each address in the revision's slices, as a pod's name and a port."""
    slices = (each for each in app.store.all("endpointslices") if each["metadata"]["name"].startswith(app.key.name))
    endpoints = ((at, each["ports"][0]["port"]) for each in slices for at in each["endpoints"])
    return sorted((at["targetRef"]["name"], port) for at, port in endpoints if "targetRef" in at)


def delete(app):
    """With what the garbage collector would delete."""
    for plural in ("podautoscalers", "services", "endpoints", "endpointslices"):
        for each in list(app.store.all(plural)):
            if each["metadata"]["name"].startswith(app.key.name):
                app.store.remove(plural, app.key.namespace, each["metadata"]["name"])


def plan(planner, table, wanted, now=0.0, named=(), closed=True):
    return planner.plan(table, wanted, lambda key: named, lambda key: False, lambda port: closed, now)


async def test_each_revision_gets_its_own_port_and_keeps_it_through_a_restart(rig):
    apps = [rig.app(f"app{number:02}") for number in range(40)]
    await rig.start()
    await until(lambda: all(map(routed, apps)))
    before = [routed(app) for app in apps]
    assert before == [[(ACTIVATOR, entry_of(app).port)] for app in apps]
    assert len({port for ((_, port),) in before}) == len(apps)
    writes = len(apps[0].writes("endpointslices"))
    assert writes == 1
    await rig.restart(linked=False)
    await throughout(lambda: [routed(app) for app in apps] == before, 10)
    assert len(apps[0].writes("endpointslices")) == writes


async def test_a_knative_revision_stays_on_the_shared_port(rig):
    app = await rig.running(1, knative=True)
    await until(lambda: routed(app) == [(ACTIVATOR, 8012)])
    assert entry_of(app) is None


async def test_a_slice_names_an_activator_only_once_it_listens(rig):
    app = await rig.running(1)
    rig.deaf.add("late")
    rig.add_activator("late")
    await throughout(lambda: routed(app) == [(ACTIVATOR, entry_of(app).port)], 5)
    rig.report_ports()
    await throughout(lambda: len(routed(app)) == 1, 5)
    rig.deaf.clear()
    rig.report_ports()
    await until(lambda: routed(app) == [(name, entry_of(app).port) for name in (ACTIVATOR, "late")])


async def test_a_port_that_no_activator_can_open_is_reported_and_no_request_goes_round_them(rig):
    rig.deaf.add(ACTIVATOR)
    app = await rig.running(1)
    await until(lambda: app.state("ActivatorAvailable") == ("False", "NotListening"))
    assert str(entry_of(app).port) in app.condition("ActivatorAvailable")["message"]
    assert routed(app) == []
    rig.deaf.clear()
    rig.report_ports()
    await until(lambda: routed(app) and not app.condition("ActivatorAvailable"))


async def test_an_upgrade_keeps_the_shared_port_until_the_addresses_have_long_left_it(rig):
    app = await rig.running(1, knative=True)
    await until(lambda: routed(app) == [(ACTIVATOR, 8012)])
    await rig.stop()
    app.edit("podautoscalers", {"metadata": {"ownerReferences": None}})
    rig.deaf.add(ACTIVATOR)
    await rig.start()
    await until(lambda: entry_of(app))
    await throughout(lambda: (routed(app), entry_of(app).use) == ([(ACTIVATOR, 8012)], "shared"), 2 * LINGER_S)
    assert not app.condition("ActivatorAvailable")
    rig.deaf.clear()
    rig.report_ports()
    await until(lambda: routed(app) == [(ACTIVATOR, entry_of(app).port)])
    await throughout(lambda: entry_of(app).use == "shared", LINGER_S - 1)
    await until(lambda: entry_of(app).use == "own")


async def test_a_port_is_released_after_its_revision_and_forgotten_much_later(rig):
    app = await rig.running(0)
    await until(lambda: routed(app))
    delete(app)
    await throughout(lambda: entry_of(app).use == "own", LINGER_S - 1)
    await until(lambda: entry_of(app).use == "released")
    await asyncio.sleep(QUARANTINE_S - 1)
    assert entry_of(app).use == "released"
    await until(lambda: entry_of(app) is None, LINGER_S)


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_deleted_table_is_written_again_with_the_same_ports(rig, restarts):
    app = await rig.running(1)
    before = await until(lambda: routed(app))
    # The port that the name alone would give is taken, so only the slices can tell.
    await rig.stop()
    moved = Assignment(ports_of(shard_of(app.key))[7], *app.key)
    rig.store.edit(
        "leases", SYSTEM, lease_of(app)["metadata"]["name"], {"metadata": table_metadata(shard_of(app.key), [moved])}
    )
    await rig.start()
    await until(lambda: routed(app) == [(ACTIVATOR, moved.port)] != before)
    if restarts:
        await rig.stop()
    rig.store.remove("leases", SYSTEM, lease_of(app)["metadata"]["name"])
    if restarts:
        await rig.start()
    assert await until(lambda: entry_of(app)) == moved


async def test_a_later_release_s_table_is_left_alone(rig):
    app = rig.app()
    metadata = table_metadata(shard_of(app.key), ()) | {"annotations": {TABLE_KEY: json.dumps({"version": 2})}}
    rig.store.put("leases", {"metadata": {**metadata, "namespace": SYSTEM}})
    await rig.start()
    await until(lambda: app.state("ActivatorAvailable") == ("False", "NoPort"))
    assert metadata["name"] in app.condition("ActivatorAvailable")["message"]
    assert (lease_of(app)["metadata"]["annotations"], routed(app)) == (metadata["annotations"], [])
    # The activators would take a published revision with no port for one that is still on the shared port.
    assert app.status["serviceName"] == ""


def test_version_1_opens():
    stored = '{"version":1,"assignments":[[10007,"shop","web","own"],[10009,"shop","api","released"]]}'
    metadata = {**table_metadata(0, ()), "resourceVersion": "1", "annotations": {TABLE_KEY: stored}}
    table = parse_port_table({"metadata": metadata})
    assert table.assignments == (Assignment(10007, "shop", "web"), Assignment(10009, "shop", "api", "released"))


def test_ten_thousand_revisions_of_one_namespace_get_a_port_each():
    keys = [Key("shop", f"app-{number}") for number in range(10_000)]
    tables = [plan(PortPlanner(shard), [], {key for key in keys if shard_of(key) == shard}) for shard in range(SHARDS)]
    ports = {each.port for table in tables for each in table}
    assert len(ports) == len(keys)
    assert ports <= set(REVISION_PORTS) - set(SIDECAR_PORTS)
    assert set(from_bits(as_bits(ports))) == ports


def test_one_namespace_cannot_take_every_port_even_by_churn():
    planner, table = PortPlanner(0), []
    for turn in range(4):
        table = plan(planner, table, {Key("greedy", f"{turn}-{number}") for number in range(2000)}, turn * LINGER_S)
    assert len(table) < 0.7 * len(ports_of(0))
    others = {Key("other", str(number)) for number in range(300)}
    assert others <= {each.key for each in plan(planner, table, others, 4 * LINGER_S)}


def test_a_full_table_fits_in_an_object_s_annotations():
    table = (Assignment(port, "n" * 63, "r" * 63, "released") for port in ports_of(0))
    assert len(table_metadata(0, table)["annotations"][TABLE_KEY]) < 255 * 1024


def test_a_port_stays_while_a_slice_names_it_or_an_activator_still_listens():
    planner, (entry,) = PortPlanner(0), plan(PortPlanner(0), [], {Key("a", "b")})
    for now in (0, 10 * LINGER_S):
        assert plan(planner, [entry], (), now, named=[entry.port]) == [entry]
    released = [Assignment(entry.port, "a", "b", "released")]
    for now in (0, 10 * QUARANTINE_S):
        assert plan(planner, released, (), now, closed=False) == released
    assert plan(planner, released, {entry.key}) == [entry]


def test_a_port_that_two_revisions_slices_name_goes_to_neither():
    port, (victim, thief) = ports_of(0)[3], (Key("shop", "web"), Key("thief", "web"))
    planner = PortPlanner(0)
    table = plan(planner, planner.rebuilt({victim: [port], thief: [port]}), {victim, thief})
    assert {each.key: each.port != port for each in table if each.use != "released"} == {victim: True, thief: True}


def test_a_revision_that_a_rollback_has_put_on_the_shared_port_is_served_there_again():
    (entry,) = plan(PortPlanner(0), [], {key := Key("a", "b")})
    planned = PortPlanner(0).plan([entry], {key}, lambda _: [8012], lambda _: True, lambda _: True, 0)
    assert planned == [Assignment(entry.port, *key, "shared")]
