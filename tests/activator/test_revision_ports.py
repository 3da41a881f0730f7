"""Without Knative, a request belongs to the revision whose port was called."""

import asyncio
import resource
import socket

import pytest

from activator import revision_ports
from activator.routing import table
from autoscaler.kube.podautoscalers import ACTIVATOR_PORT_KEY, HOSTS_KEY, SERVICE_FINALIZER
from autoscaler.kube.resources import Key
from autoscaler.wire.port_table import PortTable, from_bits
from tests.activator.frames import asked, client_of, pod_of
from tests.activator.group import group_of
from tests.activator.rig import APP, LOOPBACK, OK, autoscaler, request, until

INTERNAL = Key("ns", "internal")
NAMING = (("knative-serving-namespace", "ns"), ("knative-serving-revision", "internal"))
HEADERS = [f"{name}: {value}" for name, value in NAMING]
PUBLISHED = {"serviceName": "app"}


def reports(controller):
    return [set(from_bits(frame.listening)) for frame in controller.frames if frame.HasField("listening")]


async def shared_status(rig, *fields, host="app.ns"):
    return (await rig.ask(request("/", *fields, host=host), rig.shared_port)).status


@pytest.fixture
async def strict(start):
    """An activator that answers at once for a name that it does not serve."""
    rig = await start(unrouted_wait_s=0)
    await rig.pod(OK)
    return rig


@pytest.mark.parametrize("from_knative", [False, True])
class TestAnotherRevision:
    @pytest.fixture(autouse=True)
    async def internal(self, rig, from_knative):
        rig.show(autoscaler(INTERNAL, {HOSTS_KEY: "internal.example"}, from_knative=from_knative))
        yield
        assert INTERNAL not in rig.router.revisions

    async def test_is_not_reached_by_host_or_headers(self, rig):
        pod, hosts = await rig.pod(OK), ["internal.ns", "internal", "internal.example", "10.96.0.7:80"]
        for host in hosts:
            for fields in ((), HEADERS):
                assert (await rig.ask(request("/", *fields, host=host), rig.port)).status == 200
        assert [each["host"] for each in pod.requests[::2]] == [[host] for host in hosts]

    async def test_nor_in_http2(self, rig):
        pods, client = await pod_of(rig), await client_of(rig)
        stream = client.request("/", *NAMING)
        await (await asked(pods)).reply(1, b"ok")
        assert (await client.whole(stream)).body == b"ok"

    async def test_nor_by_a_websocket(self, rig):
        await rig.pod(b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
        upgrade = request("/", "Connection: upgrade", "Upgrade: websocket", *HEADERS, host="internal.ns")
        assert (await (await rig.send(upgrade, rig.port)).head()).startswith(b"HTTP/1.1 101")


@pytest.mark.parametrize(
    ("field", "status"),
    [
        ("User-Agent: kube-probe/1.34", 403),
        ("K-Kubelet-Probe: 1", 403),
        ("K-Network-Probe: activator", 400),
        ("K-Network-Probe: probe", 400),
    ],
)
async def test_a_probes_header_gets_no_200_that_the_app_did_not_give(rig, field, status):
    rig.show(autoscaler(annotations={HOSTS_KEY: "auth.example"}))
    await rig.pod(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
    for port in (rig.port, rig.shared_port):
        assert (await rig.ask(request("/", field, "K-Network-Hash: 1", host="auth.example"), port)).status == status


async def test_a_shared_port_does_not_tell_whether_a_revision_exists(strict):
    known, unknown = [await strict.ask(request(host=host), strict.shared_port) for host in ("app.ns", "xyz.ns")]
    assert (known.status, known.body.replace(b"app", b"xyz")) == (404, unknown.body)
    assert not strict.router.revisions


@pytest.mark.parametrize(
    ("use", "status", "expected"),
    [
        pytest.param(None, {}, 404, id="a new revision"),
        pytest.param(None, PUBLISHED | {"annotations": {ACTIVATOR_PORT_KEY: "10000"}}, 404, id="its table is late"),
        pytest.param(None, PUBLISHED, 200, id="published before the upgrade"),
        pytest.param("shared", PUBLISHED | {"annotations": {ACTIVATOR_PORT_KEY: "10000"}}, 200, id="moving"),
        pytest.param("own", PUBLISHED, 404, id="moved"),
        pytest.param("released", PUBLISHED, 404, id="released"),
    ],
)
async def test_a_shared_port_serves_the_revision_only_while_an_upgrade_moves_it(strict, use, status, expected):
    strict.assign(APP, use)
    strict.show(autoscaler(status=status), with_port=False)
    by_headers = ("Knative-Serving-Namespace: ns", "Knative-Serving-Revision: app")
    assert [await shared_status(strict), await shared_status(strict, *by_headers, host="x")] == [expected] * 2


async def test_a_kept_connection_is_served_once_more_after_the_move_and_then_closed(strict):
    strict.assign(APP, "shared")
    client, bystander = await strict.send(request(), strict.shared_port), await strict.send(port=strict.shared_port)
    assert (await client.message())["connection"] != ["close"]
    strict.assign(APP, "own")
    reply = await client.send(request(method="POST", host="app", body=b"x")).message()
    assert (reply.status, reply["connection"], await client.rest()) == (200, ["close"], b"")
    assert (await bystander.send(request()).message()).status == 404


@pytest.mark.parametrize(
    ("older", "newer", "after"), [("*.x.example", "a.x.example", 403), ("b.x.example", "*.x.example", 404)]
)
async def test_a_claim_that_the_upgrade_refuses_works_until_its_revision_has_moved(strict, older, newer, after):
    await strict.pod(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n", deployment=INTERNAL)
    strict.show(autoscaler(INTERNAL, {HOSTS_KEY: older}))
    strict.show(autoscaler(annotations={HOSTS_KEY: newer}, created_at=1))
    strict.assign(APP, "shared")
    client = await strict.send(request(host="a.x.example"), strict.shared_port)
    assert (await client.message()).status == 200
    strict.assign(APP, "own")
    reply = await client.send(request(host="a.x.example")).message()
    assert (reply.status, reply["connection"]) == (200, ["close"])
    assert await shared_status(strict, host="a.x.example") == after


async def test_kept_connections_end_before_a_revision_that_gives_back_its_service_has_gone(strict):
    busy, idle = await strict.send(request(), strict.port), await strict.send(request(), strict.port)
    assert [(await each.message())["connection"] != ["close"] for each in (busy, idle)] == [True, True]
    strict.show(autoscaler(terminating=True, finalizers=(SERVICE_FINALIZER,)))
    await until(lambda: all(each.entrance.must_reconnect for each in strict.server.connections))
    reply = await busy.send(request()).message()
    assert (reply.status, reply["connection"], await busy.rest()) == (200, ["close"], b"")
    strict.router.autoscaler_changed(autoscaler(), None)
    await until(lambda: not strict.server.connections)


async def test_an_http2_connection_is_told_to_go_after_the_move_and_cannot_stay(start, monkeypatch):
    monkeypatch.setattr(table, "RECONNECT_S", 1000)
    rig = await start(unrouted_wait_s=0, sweep_s=1000)
    rig.assign(APP, "shared")
    rig.port = rig.shared_port
    pods, client = await pod_of(rig), await client_of(rig)
    before = client.request()
    pod = await asked(pods)
    rig.assign(APP, "own")
    after = client.request()
    await asked(pods, stream=after)
    for stream in (before, after):
        await pod.reply(stream, b"ok")
        assert (await client.whole(stream)).body == b"ok"
    (connection,) = rig.server.connections
    connection.entrance.reconnect_by -= 1000
    assert (await client.whole(client.request())).fields[":status"] == "404"
    connection.sweep(0)
    await until(lambda: client.goaway is not None)


async def test_controllers_hear_of_the_open_ports_at_first_and_on_each_change(rig):
    controller = await rig.controller()
    assert set(from_bits(controller.frames[0].listening)) == {rig.port}
    port = rig.assign(INTERNAL)
    await until(lambda: reports(controller) == [{rig.port}, {rig.port, port}])
    rig.assign(APP, "released")
    await until(lambda: reports(controller)[-1] == {port})


async def test_a_port_in_use_is_not_reported_and_is_tried_again(rig, monkeypatch):
    monkeypatch.setattr(revision_ports, "RETRY_S", 0.01)
    controller, port = await rig.controller(), rig.reserve_revision_port()
    with socket.create_server((LOOPBACK, port)):
        rig.assign(INTERNAL, port=port)
        other = rig.assign(Key("ns", "other"))
        await until(lambda: reports(controller)[-1] == {rig.port, other})
        assert rig.activator.ports.failed == {port}
    await until(lambda: reports(controller)[-1] == {rig.port, other, port})
    assert not rig.activator.ports.failed


async def test_ports_leave_half_of_the_open_files_to_connections(strict, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2, 2))
    port = strict.assign(INTERNAL)
    await until(lambda: strict.activator.ports.failed == {port})
    assert (await strict.ask(request())).status == 200


async def test_a_released_port_closes_with_its_connections(rig):
    pods, http2 = await pod_of(rig), await client_of(rig)
    idle = await rig.send()
    http2.request()
    await asked(pods)
    await until(lambda: len(rig.server.connections) == 2)
    rig.assign(APP, "released")
    assert await idle.rest() == b""
    await until(lambda: not rig.server.connections)
    assert rig.activator.ports.port_of(APP) is None


async def test_a_port_that_changes_hands_keeps_none_of_its_connections(strict):
    internal, client = await strict.pod(OK, deployment=INTERNAL), await strict.send(request())
    await client.message()
    strict.assign(APP, None)
    strict.assign(INTERNAL, port=strict.port)
    strict.show(autoscaler(INTERNAL))
    assert await client.rest() == b""
    await strict.ask(request("/new"), await strict.port_of(INTERNAL))
    assert internal.paths == ["/new"]


@pytest.mark.parametrize("new", [None, PortTable(0, "", None)], ids=["deleted", "unreadable"])
async def test_a_lost_table_changes_nothing(strict, new):
    strict.show(autoscaler(status=PUBLISHED))
    strict.activator.ports.table_changed(PortTable(0, "", tuple(strict.assignments.values())), new)
    assert (await shared_status(strict), (await strict.ask(request())).status) == (404, 200)


async def test_a_port_whose_podautoscaler_is_gone_answers_404(strict):
    strict.delete(autoscaler())
    reply = await strict.ask(request())
    assert (reply.status, reply.body.strip()) == (404, b"this Service has no PodAutoscaler")


class TestRelaying:
    @pytest.fixture
    async def group(self, start, monkeypatch):
        """With no slots to ask for, a follower relays whole requests."""
        monkeypatch.setattr("activator.peers.claims.Claims.ask", lambda *_, **__: False)
        return await group_of(start, "ab")

    async def test_goes_to_the_revisions_own_port_whatever_the_client_names(self, group):
        (leader, follower), pod = group.rigs, await group.pod()
        group.show(autoscaler(INTERNAL, from_knative=True))
        pod.reply = OK
        assert (await follower.ask(request("/", *HEADERS, host="internal.ns"))).status == 200
        assert [each.entrance.revision for each in leader.server.connections] == [APP]
        assert INTERNAL not in leader.router.revisions | follower.router.revisions

    async def test_waits_for_a_leader_that_does_not_listen_yet(self, group):
        (leader, follower), pod = group.rigs, await group.pod()
        pod.reply, port = OK, leader.assign(APP, None)
        await until(lambda: not leader.activator.ports.port_of(APP))
        client = await follower.hold(request())
        await until(lambda: APP in leader.router.revisions and leader.router.revisions[APP].relay.election.leading)
        leader.assign(APP, port=port)
        assert ((await client.message()).status, leader.server.requests) == (200, 1)

    async def test_goes_on_through_an_upgrade(self, group):
        (leader, follower), pod = group.rigs, await group.pod()
        pod.reply, ports = OK, {rig: rig.assign(APP, None) for rig in group.rigs}
        group.show(autoscaler(container_concurrency=1, status=PUBLISHED), with_port=False)
        await until(lambda: not leader.activator.ports.port_of(APP))
        assert await shared_status(follower) == 200
        for rig in (follower, leader):
            rig.assign(APP, "shared", ports[rig])
            assert await shared_status(follower) == 200
        relays_to = follower.router.revisions[APP].relay.leader
        await until(lambda: [each.address[1] for each in relays_to.usable()] == [ports[leader]])
        for rig in (leader, follower):
            rig.assign(APP, "own")
            replies = await asyncio.gather(*(follower.ask(request()) for _ in range(3)))
            assert [reply.status for reply in replies] == [200] * 3
