"""Probes in both directions, and a Revision's time-outs."""

import json
from pathlib import Path

import pytest

from activator.queue.route import read_timeouts
from autoscaler.kube import pods
from tests.activator.rig import APP, OK, Pod, pod_record, request, until

READY = b"HTTP/1.0 200 OK\r\n\r\nqueue"


@pytest.mark.parametrize(
    ("fields", "status", "body"),
    [
        (["User-Agent: kube-probe/1.34"], 200, b""),
        (["K-Kubelet-Probe: activator", "K-Network-Probe: other"], 200, b""),
        (["K-Network-Probe: probe", "K-Network-Hash: abc"], 200, b""),
        (["K-Network-Probe: probe"], 400, b"a probe must carry K-Network-Hash"),
        (["K-Network-Probe: activator"], 200, b"activator"),
        (["K-Network-Probe: queue"], 400, b"K-Network-Probe must be 'probe' or 'activator'"),
    ],
)
async def test_probes_are_answered_and_wake_nothing(rig, fields, status, body):
    rig.use_knative()
    reply = await rig.ask(request("//any", *fields))
    assert (reply.status, reply.body, rig.router.revisions) == (status, body, {})
    assert reply["k-network-hash"] == ["abc"] * ("K-Network-Hash: abc" in fields)


async def test_the_kubelet_is_told_of_a_shutdown(rig):
    rig.use_knative()
    rig.server.draining = True
    assert (await rig.ask(request("/", "User-Agent: kube-probe/1.34"))).status == 500


@pytest.fixture
async def sidecar(rig, monkeypatch):
    listener = rig.reserve_port()
    monkeypatch.setattr(pods, "QUEUE_PROXY_HTTP1_PORT", listener.getsockname()[1])
    record = pod_record(1, has_queue_proxy=True, ready=False, was_ready=False)
    proxy = Pod(listener, record, None, head_only=False)
    rig.stack.callback(proxy.close)
    await proxy.listen()
    return proxy


async def answer_probe(sidecar, answer):
    probe = await sidecar.next()
    assert (probe["k-network-probe"], probe["user-agent"]) == (["queue"], ["Knative-Activator-Probe"])
    assert probe["connection"] == ["close"]
    probe.peer.send(answer).writer.close()


async def serve_one(sidecar, client):
    forwarded = await sidecar.next()
    assert forwarded.url == "/work"
    forwarded.peer.send(OK)
    assert (await client.message()).status == 200


async def test_a_pod_serves_on_its_queue_proxys_word_and_is_probed_afresh_when_it_turns_unready(rig, sidecar):
    rig.show(sidecar.record)
    for _ in range(2):
        client = await rig.hold(request("/work"))
        for answer in (b"HTTP/1.0 503 Service Unavailable\r\n\r\n", b"HTTP/1.0 200 OK\r\n\r\nthe app", READY):
            await answer_probe(sidecar, answer)
        await serve_one(sidecar, client)
        rig.show(sidecar.record, ready=True)
        rig.show(sidecar.record, was_ready=True)


async def test_only_the_kubelet_can_speak_for_an_exec_probe(rig, sidecar):
    record = rig.show(sidecar.record, probes_directly=False)
    client = await rig.hold(request("/work"))
    rig.show(record, ready=True)
    await serve_one(sidecar, client)


@pytest.mark.parametrize("seen_closed", [True, False])
async def test_an_app_port_that_opens_beats_the_queue_proxys_next_try(rig, sidecar, seen_closed):
    app = rig.reserve_port()
    if not seen_closed:
        app.listen()
    client = await rig.hold(request("/work"))
    rig.show(sidecar.record, ready_when_listening=True, app_port=app.getsockname()[1])
    if seen_closed:
        await sidecar.next()
        app.listen()
    else:
        for answer in (b"", b"", b"", READY):
            await answer_probe(sidecar, answer)
    await serve_one(sidecar, client)


def test_the_default_probe_is_recognised_on_a_real_pod():
    pod = json.loads((Path(__file__).parents[1] / "recordings/objects/custom-class-pod.json").read_text())
    del pod["status"]
    assert pods.parse_pod(pod).ready_when_listening
    for field, other in (("containers", {}), ("initContainers", {"restartPolicy": "Always"})):
        with_sidecar = {**pod["spec"], field: [{"name": "any-proxy", **other}, *pod["spec"].get(field, ())]}
        assert not pods.parse_pod({**pod, "spec": with_sidecar}).ready_when_listening
    assert not pods.parse_pod(json.loads(json.dumps(pod).replace("tcpSocket", "httpGet"))).ready_when_listening


def set_timeouts(rig, **spec):
    rig.router.timeouts_changed(None, read_timeouts({"metadata": APP._asdict(), "spec": spec}))


@pytest.mark.parametrize("name", ["timeoutSeconds", "responseStartTimeoutSeconds", "idleTimeoutSeconds"])
async def test_each_time_out_ends_a_silent_request(rig, name):
    set_timeouts(rig, **{name: 0.1})
    reply = await rig.ask(request())
    assert (reply.status, reply.body) == (504, b"activator request timeout")


@pytest.mark.parametrize(("name", "cut"), [("responseStartTimeoutSeconds", False), ("idleTimeoutSeconds", True)])
async def test_a_reply_that_has_begun_is_cut_only_for_idling(rig, name, cut):
    set_timeouts(rig, **{name: 0.3})
    pod = await rig.pod()
    client = await rig.send(request())
    stream = (await pod.next()).peer.send(OK[:-1])
    await client.head()
    # Two later requests time out in turn, so the first has been through its time-out too.
    for _ in range(2):
        assert (await rig.ask(request())).status == 504
    if not cut:
        stream.send(OK[-1:])
        assert await client.reader.readexactly(2) == b"ok"
    else:
        assert await client.rest() == b"o"
    await until(rig.counts_are_zero)
