"""Pods with more than one port, and pods behind a mesh's proxy."""

import asyncio
import time
from dataclasses import replace

import pytest

from activator.pods.probing import LONGEST_APP_START_S, until_app_answers, until_queue_proxy_is_ready
from autoscaler.kube.podautoscalers import PORT_KEY
from tests.activator.frames import asked, client_of, pod_of
from tests.activator.rig import LOOPBACK, OK, TIMEOUT_S, autoscaler, pod_record, request

UNREACHABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"


def in_mesh(age_s=0):
    return {"mesh_hides_app": True, "app_started_at": time.time() - age_s}


async def test_the_annotation_chooses_the_port_of_present_and_later_pods(rig):
    usual, other = await rig.pod(OK), await rig.pod(OK)
    rig.delete(other.record)
    for path, value in (("/none", None), ("/number", str(other.record.app_port)), ("/bad", "0"), ("/absent", "web")):
        rig.show(autoscaler(annotations={PORT_KEY: value} if value else {}))
        await rig.ask(request(path))
    rig.show(usual.record, named_ports=(("web", other.record.app_port),))
    await rig.ask(request("/name"))
    assert (usual.paths, other.paths) == (["/none", "/absent"], ["/number", "/bad", "/name"])


async def test_a_pod_whose_port_is_unknown_gets_no_request(rig):
    waiting = await rig.hold(request("/first"))
    pod = await rig.pod(OK, port_unknown=True)
    for reply in (await waiting.message(), await rig.ask(request("/second"))):
        assert reply.status == 503
        assert PORT_KEY.encode() in reply.body
    rig.show(autoscaler(annotations={PORT_KEY: str(pod.record.app_port)}))
    await rig.ask(request("/third"))
    assert pod.paths == ["/third"]


async def test_a_pod_in_a_mesh_gets_no_request_until_its_app_answers_also_after_a_restart(rig, monkeypatch):
    monkeypatch.setattr("activator.pods.probing.FIRST_APP_TIMEOUT_S", TIMEOUT_S)
    pod = await rig.pod(**in_mesh())
    for run in "12":
        rig.show(pod.record, app_instance=run)
        client = await rig.hold(request("/work"))
        for answer in (b"", UNREACHABLE, b"nonsense\r\n", b"HTTP/1.1 405 No\r\n\r\n"):
            probe = await pod.next()
            assert (probe.url, probe["user-agent"]) == ("/", ["Knative-Activator-Probe"])
            probe.peer.send(answer).writer.close()
        (await pod.next()).peer.send(OK)
        assert (await client.message()).status == 200


async def test_an_h2c_app_in_a_mesh_is_probed_in_http2(rig, monkeypatch):
    monkeypatch.setattr("activator.pods.probing.FIRST_APP_TIMEOUT_S", TIMEOUT_S)
    rig.show(autoscaler(h2c=True))
    ends, client = await pod_of(rig, in_mesh()), await client_of(rig)
    stream = client.request()
    for connection, status in enumerate(("503", "415")):
        end = await asked(ends, connection)
        assert end.seen[1].fields[":method"] == "OPTIONS"
        end.do("send_headers", 1, [(":status", status)], end_stream=True)
    await (await asked(ends, 2)).reply(1, b"ok")
    assert (await client.whole(stream)).body == b"ok"


async def test_an_app_in_a_mesh_that_is_slow_to_answer_passes_its_probe(rig, monkeypatch):
    monkeypatch.setattr("activator.pods.probing.FIRST_APP_TIMEOUT_S", 0.02)

    async def slow_app(reader, writer):
        rig.stack.callback(writer.close)
        await asyncio.sleep(0.1)
        writer.write(OK)

    server = await asyncio.start_server(slow_app, LOOPBACK, 0)
    rig.stack.callback(server.close)
    address = server.sockets[0].getsockname()
    pod = replace(pod_record(address[1]), **in_mesh())
    async with asyncio.timeout(TIMEOUT_S):
        await until_app_answers(pod, address, lambda: asyncio.sleep(0), h2c=False)


async def test_an_app_that_has_long_been_running_is_not_probed(rig):
    pod = await rig.pod(UNREACHABLE, **in_mesh(LONGEST_APP_START_S))
    assert (await rig.ask(request("/work"))).status == 503
    assert pod.paths == ["/work"]


@pytest.mark.parametrize(
    "framing", [b"Content-Length: 5\r\n\r\nqueue", b"Transfer-Encoding: chunked\r\n\r\n5\r\nqueue\r\n0\r\n\r\n"]
)
async def test_a_queue_proxy_is_probed_through_a_proxy_that_takes_only_http11_and_never_closes(rig, framing):
    async def proxy(reader, writer):
        rig.stack.callback(writer.close)
        is_http11 = (await reader.readline()).endswith(b" HTTP/1.1\r\n")
        writer.write((b"HTTP/1.1 200 OK\r\n" if is_http11 else b"HTTP/1.1 426 Upgrade Required\r\n") + framing)

    server = await asyncio.start_server(proxy, LOOPBACK, 0)
    rig.stack.callback(server.close)
    async with asyncio.timeout(TIMEOUT_S):
        await until_queue_proxy_is_ready(server.sockets[0].getsockname(), lambda: asyncio.sleep(0.1))
