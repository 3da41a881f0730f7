"""system-internal-tls, from the ingress to the activator and from there to a queue-proxy."""

import asyncio
import random
import socket
import ssl

import pytest

from activator.limits import KIB, MIB
from activator.pods import backends
from autoscaler.kube import pods
from tests.activator.frames import End, asked, client_of
from tests.activator.group import group_of
from tests.activator.rig import APP, LOOPBACK, OK, Pod, autoscaler, pod_record, request, until
from tests.authority import DATA_PLANE, Authority, server_context

AUTHORITY = Authority()
ROUTING, USER = (AUTHORITY.issue(name, DATA_PLANE) for name in ("kn-routing", "kn-user-ns"))


async def secure(rig):
    rig.server.certificates.set_secret(ROUTING)
    rig.router.set_internal_tls(True)
    rig.port, rig.client_tls = await rig.server.listen(LOOPBACK, 0, tls=True), AUTHORITY.client_options()
    rig.show(autoscaler(from_knative=True))
    return rig


@pytest.fixture
async def rig(start):
    return await secure(await start())


@pytest.fixture
def serve(rig, monkeypatch):
    """Start a queue-proxy, which has only its TLS port."""

    async def serve(secret=USER, reply=OK, handler=None):
        listener = rig.reserve_port()
        monkeypatch.setattr(backends, "INTERNAL_TLS_PORT", listener.getsockname()[1])
        pod = Pod(listener, pod_record(1, has_queue_proxy=True), reply, head_only=False)
        pod.server = await asyncio.start_server(handler or pod._serve, sock=listener, ssl=server_context(secret))
        rig.stack.callback(pod.close)
        rig.show(pod.record)
        return pod

    return serve


async def test_large_bodies_pass_both_ways_on_one_connection(rig, serve):
    body = random.Random(1).randbytes(3 * MIB)
    pod, client = (
        await serve(reply=b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)),
        await rig.send(),
    )
    for _ in range(2):
        assert (await client.send(request(method="POST", body=body)).message()).body == body
    assert [each.body for each in pod.requests] == [body, body]
    (connection,) = pod.peers
    session = connection.writer.get_extra_info("ssl_object")
    assert (session.version(), session.selected_alpn_protocol()) == ("TLSv1.3", "http/1.1")


async def test_http2_is_negotiated_on_both_hops(rig, serve):
    ends = []

    def accept(reader, writer):
        ends.append(End(reader, writer, client_side=False))
        rig.stack.callback(ends[-1].close)

    await serve(handler=accept)
    rig.client_tls["ssl"].set_alpn_protocols(["h2"])
    client = await client_of(rig)
    stream = client.request()
    await (await asked(ends)).reply(1, bytes(MIB))
    assert len((await client.whole(stream)).body) == MIB
    assert [end.writer.get_extra_info("ssl_object").selected_alpn_protocol() for end in (client, *ends)] == ["h2"] * 2


@pytest.mark.parametrize("http2", [False, True])
@pytest.mark.parametrize(
    ("secret", "cause"),
    [
        (AUTHORITY.issue("kn-user-other", DATA_PLANE), "not for kn-user-ns"),
        (ROUTING, "not for kn-user-ns"),
        (AUTHORITY.issue("kn-user-ns"), DATA_PLANE),
        (AUTHORITY.issue("kn-user-ns", DATA_PLANE, days=-1), "expired"),
        (Authority().issue("kn-user-ns", DATA_PLANE), "issuer"),
    ],
    ids=["another namespace", "an activator", "one name only", "expired", "another authority"],
)
async def test_a_pod_with_a_wrong_certificate_gets_no_request(rig, serve, secret, cause, http2):
    received = []

    async def read_all(reader, writer):
        try:
            received.append(await reader.read())
        except OSError:
            pass
        finally:
            writer.close()

    await serve(secret, handler=read_all)
    if http2:
        client = await client_of(rig)
        reply = await client.whole(client.request("/private"))
        status = int(reply.fields[":status"])
    else:
        reply = await rig.ask(request("/private"))
        status = reply.status
    assert (status, cause in reply.body.decode()) == (502, True), reply.body
    assert sum(map(len, received)) < 80


async def test_a_new_authority_and_certificate_apply_to_new_connections_and_old_ones_go_on(rig, serve):
    pod, new = await serve(), Authority()
    before = await rig.ask(request())
    rig.server.certificates.set_bundles({"junk": b"junk", "both": AUTHORITY.pem + new.pem})
    rig.server.certificates.set_secret({**new.issue("kn-routing", DATA_PLANE), "ca.crt": b""})
    with pytest.raises(ssl.SSLCertVerificationError):
        await rig.send()
    rig.delete(pod.record)
    await serve(new.issue("kn-user-ns", DATA_PLANE))
    rig.client_tls = new.client_options()
    assert (await rig.ask(request())).status == (await before.peer.send(request()).message()).status == 200


@pytest.mark.parametrize("secret", [{}, {**ROUTING, "tls.key": USER["tls.key"]}, {**ROUTING, "tls.crt": b"junk"}])
async def test_a_bad_secret_leaves_the_last_certificate_in_force(rig, secret, caplog):
    rig.server.certificates.set_secret(secret)
    assert (await rig.ask(request("/", "K-Kubelet-Probe: 1"))).status == 200
    assert "routing-serving-certs cannot be used" in caplog.text


async def test_a_pod_without_the_tls_port_gets_nothing_in_the_clear(rig, monkeypatch):
    plain = await rig.pod(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nqueue", listening=False, ready=False)
    monkeypatch.setattr(pods, "QUEUE_PROXY_HTTP1_PORT", plain.record.app_port)
    monkeypatch.setattr(backends, "INTERNAL_TLS_PORT", rig.reserve_port().getsockname()[1])
    await plain.listen()
    rig.show(autoscaler(annotations={"podtide.dev/timeout": "300ms"}, from_knative=True))
    rig.show(plain.record, has_queue_proxy=True, ready=True)
    assert (await rig.ask(request("/private"))).status == 504
    assert set(plain.paths) == {"/healthz"}


async def test_a_plain_deployment_is_served_as_before(rig):
    rig.show(autoscaler())
    rig.port, rig.client_tls = await rig.port_of(APP), {}
    await rig.pod(OK)
    assert (await rig.ask(request())).status == 200


async def test_older_tls_plain_http_and_silence_are_dropped_and_counted_meanwhile(start):
    rig = await secure(await start(head_timeout_s=0.5))
    rig.client_tls["ssl"].maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises((ssl.SSLError, ConnectionError)):
        await rig.send()
    rig.client_tls = {}
    await rig.send(request())
    await until(lambda: not rig.server.connections)
    silent = await rig.send()
    await until(lambda: rig.server.memory.used > 64 * KIB)
    assert not await silent.rest()
    assert not rig.server.requests


async def test_a_tunnel_passes_on_a_half_close(rig, serve):
    with socket.create_server((LOOPBACK, 0)) as listener, pytest.MonkeyPatch.context() as patches:
        patches.setattr(backends, "INTERNAL_TLS_PORT", listener.getsockname()[1])
        listener.settimeout(10)
        rig.show(pod_record(1, has_queue_proxy=True))

        def pod():
            with server_context(USER).wrap_socket(listener.accept()[0], server_side=True) as tls:
                tls.recv(KIB)
                tls.sendall(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n")
                tls.sendall(tls.makefile("rb").read().upper())

        serving = asyncio.create_task(asyncio.to_thread(pod))
        rig.port, rig.client_tls = await rig.server.listen(LOOPBACK, 0), {}
        client = await rig.send(request("/", "Connection: Upgrade", "Upgrade: x"))
        await client.head()
        client.send(b"last words").writer.write_eof()
        assert await client.rest() == b"LAST WORDS"
        await serving


async def test_a_request_is_relayed_to_the_leader_over_tls(start, monkeypatch):
    group = await group_of(start, "ab")
    leader, follower = [await secure(rig) for rig in group.rigs]
    monkeypatch.setattr(backends, "INTERNAL_TLS_PORT", leader.port)
    # Only the follower has the setting, and only the leader knows of the pod.
    leader.router.set_internal_tls(False)
    group.show(autoscaler(container_concurrency=1, from_knative=True))
    await leader.pod(OK)
    assert (await follower.ask(request())).status == 200
    assert [type(each.transport).__name__ for each in leader.server.connections] == ["TlsTransport"]
