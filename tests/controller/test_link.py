import asyncio
import json
import socket
from pathlib import Path

import pytest
from websockets.asyncio.client import connect

from autoscaler.controller.link.link import Link
from autoscaler.controller.link.server import serve_link
from autoscaler.kube.resources import Key
from autoscaler.wire import link_pb2
from autoscaler.wire.placement import shard_of
from tests.integration.rig import until

WIRE = json.loads((Path(__file__).parents[1] / "recordings/wire.json").read_text())
EPOCHS = {shard_of(Key("ns", "a")): 3}


class Heard:
    def __init__(self):
        self.frames, self.linked, self.has_lease = [], set(), True
        self.activator_joined, self.activator_left = self.linked.add, self.linked.remove

    def reported(self, activator, frame):
        self.frames.append(frame)


@pytest.fixture
async def served():
    heard, listener = Heard(), socket.create_server(("127.0.0.1", 0))

    async def authenticate(*_):
        return ""

    link = Link(heard, lambda: heard.has_lease)
    link.claim(EPOCHS)
    async with serve_link(link, authenticate, listener, None):
        yield link, heard, f"ws://127.0.0.1:{listener.getsockname()[1]}"


async def test_knatives_own_frames_are_understood_and_rubbish_is_dropped(served):
    _, heard, url = served
    async with connect(url) as activator:
        await activator.send("text")
        await activator.send(b"\xff\xff")
        for frame in WIRE["activator_frames"]:
            await activator.send(bytes.fromhex(frame["hex"]))
        await until(lambda: len(heard.frames) == len(WIRE["activator_frames"]))
    for frame, recorded in zip(heard.frames, WIRE["activator_frames"], strict=True):
        assert frame == link_pb2.WireStatMessages(messages=recorded["messages"])


async def test_every_connection_gets_all_cordons_and_then_their_changes(served):
    link, heard, url = served
    link.cordon(Key("ns", "a"), {"pod": 7})
    async with connect(url) as activator:
        first = link_pb2.Directives.FromString(await activator.recv())
        await activator.send(link_pb2.WireStatMessages(activator="one").SerializeToString())
        await until(lambda: heard.linked == {"one"})
        link.cordon(Key("ns", "a"), {"pod": 7})
        link.cordon(Key("ns", "a"), {})
        second = link_pb2.Directives.FromString(await activator.recv())
    assert first == link_pb2.Directives(
        confirmed=True,
        complete=True,
        epochs=EPOCHS,
        revisions=[{"namespace": "ns", "name": "a", "cordons": {"pod": 7}}],
    )
    assert second == link_pb2.Directives(confirmed=True, epochs=EPOCHS, revisions=[{"namespace": "ns", "name": "a"}])
    await until(lambda: not heard.linked)


async def test_cordons_are_confirmed_only_while_the_lease_is_valid(served, monkeypatch):
    monkeypatch.setattr("autoscaler.controller.link.link.CONFIRM_S", 0.01)
    link, heard, url = served
    heard.has_lease = False
    confirming = asyncio.create_task(link.keep_confirming())
    async with connect(url) as activator:
        first = link_pb2.Directives.FromString(await activator.recv())
        assert first == link_pb2.Directives(confirmed=False, complete=True, epochs=EPOCHS)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(activator.recv(), 0.1)
        heard.has_lease = True
        # With no revisions and not complete, it changes nothing in an activator that does not know the field.
        assert link_pb2.Directives.FromString(await activator.recv()) == link_pb2.Directives(
            confirmed=True, epochs=EPOCHS
        )
        confirming.cancel()
