"""How long a websocket, or any other tunnel, may last."""

import pytest

from activator.queue.route import Timeouts
from tests.activator.rig import APP, autoscaler, request

UPGRADE = request("/", "Connection: Upgrade", "Upgrade: websocket")
SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


async def open_tunnel(rig):
    pod, client = await rig.pod(head_only=True), await rig.send(UPGRADE)
    peer = (await pod.next()).peer.send(SWITCHING)
    assert await client.head() == SWITCHING
    return client, peer


@pytest.mark.parametrize("from_knative", [False, True])
async def test_only_an_accepted_upgrade_outlasts_the_request_timeout(rig, from_knative):
    client, peer = await open_tunnel(rig)
    timeout = {} if from_knative else {"podtide.dev/timeout": "100ms"}
    rig.show(autoscaler(annotations={"podtide.dev/stream-timeout": "1h", **timeout}))
    if from_knative:
        rig.activator.timeouts_changed(None, (APP, Timeouts(0.1, start_s=0.1)))
    assert (await rig.ask(UPGRADE)).status == 504
    client.send(b"ping")
    assert await peer.reader.readexactly(4) == b"ping"


@pytest.mark.parametrize("key", ["podtide.dev/stream-timeout", "podtide.dev/timeout"])
async def test_a_tunnel_ends_at_the_stream_timeout_which_defaults_to_the_timeout(rig, key):
    client, peer = await open_tunnel(rig)
    rig.show(autoscaler(annotations={key: "100ms"}))
    assert (await client.rest(), await peer.rest()) == (b"", b"")


async def test_a_knative_revisions_idle_timeout_still_applies(rig):
    client, _ = await open_tunnel(rig)
    rig.show(autoscaler(annotations={"podtide.dev/stream-timeout": "1h"}))
    rig.activator.timeouts_changed(None, (APP, Timeouts(300, idle_s=0.1)))
    assert await client.rest() == b""
