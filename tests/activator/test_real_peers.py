"""Real clients and servers on both sides of the proxy, and the process itself."""

import asyncio
import hashlib
import http.client
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from websockets.asyncio.client import connect

from tests.activator.rig import LOOPBACK, autoscaler, pod_record, until

UPLOAD = bytes(range(256)) * 2**13


async def digest(request):
    return web.Response(text=hashlib.sha256(await request.content.read()).hexdigest())


async def shout(request):
    """Answers each line of the request as it comes, as server-sent events."""
    reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await reply.prepare(request)
    async for line in request.content:
        await reply.write(b"data: " + line.upper())
    return reply


async def echo(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        await socket.send_bytes(message.data)
    return socket


@pytest.fixture
async def app(rig):
    """The record of a pod that runs aiohttp, not yet shown to the activator."""
    application = web.Application()
    application.add_routes([web.post("/digest", digest), web.post("/shout", shout), web.get("/echo", echo)])
    async with TestServer(application, host=LOOPBACK) as server:
        yield pod_record(server.port)


@pytest.fixture
async def session(rig):
    async with aiohttp.ClientSession(rig.url, headers={"Host": "app.ns"}) as session:
        yield session


@pytest.mark.parametrize("options", [{}, {"chunked": True}, {"expect100": True}], ids=str)
async def test_uploads_wake_a_revision(rig, app, session, options):
    rig.show(autoscaler(container_concurrency=2))

    async def upload(body):
        async with session.post("/digest", data=body, **options) as reply:
            assert await reply.text() == hashlib.sha256(body).hexdigest()

    uploads = asyncio.gather(*(upload(UPLOAD[: 7**power]) for power in range(8)))
    await until(lambda: rig.router.held.requests == 8)
    rig.show(app)
    await uploads


async def test_a_client_that_reads_only_after_sending_all_sees_a_refusal(start):
    rig = await start(held_requests=0)

    def upload():
        client = http.client.HTTPConnection(LOOPBACK, rig.port, timeout=10)
        client.request("POST", "/", UPLOAD * 8, {"Host": "app"})
        with client.getresponse() as reply:
            return reply.status

    assert await asyncio.to_thread(upload) == 503


async def test_events_stream_in_both_directions_at_once(rig, app, session):
    rig.show(app)
    lines = asyncio.Queue()

    async def body():
        yield b"one\n"
        while line := await lines.get():
            yield line

    async with session.post("/shout", data=body()) as reply:
        assert await reply.content.readline() == b"data: ONE\n"
        lines.put_nowait(b"two\n")
        assert await reply.content.readline() == b"data: TWO\n"
        lines.put_nowait(None)
        assert await reply.read() == b""


async def test_a_websocket_counts_while_it_is_open(rig, app):
    rig.show(app)
    async with connect("ws://app.ns/echo", host=LOOPBACK, port=rig.port, proxy=None, max_size=None) as socket:
        await socket.send(UPLOAD)
        assert await socket.recv() == UPLOAD
        assert not rig.counts_are_zero()
    await until(rig.counts_are_zero)


async def test_readiness_follows_the_caches_and_the_drain(rig):
    async with TestClient(TestServer(rig.activator.admin_app(), host=LOOPBACK)) as client:
        for synced, draining, status in ((False, False, 503), (True, False, 200), (True, True, 503)):
            rig.router.synced, rig.server.draining = synced, draining
            assert [(await client.get(path)).status for path in ("/healthz", "/readyz")] == [200, status]


@pytest.mark.parametrize(
    ("environment", "words"),
    [({}, "POD_NAMESPACE is not set"), ({"POD_NAMESPACE": "a", "POD_NAME": "b"}, "cannot use the kubeconfig")],
)
def test_a_missing_setting_is_named(tmp_path, environment, words):
    command = [sys.executable, "-c", "from activator.main import main; main()"]
    environment = {**environment, "KUBECONFIG": str(tmp_path / "missing")}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert words in result.stderr
    assert "Traceback" not in result.stderr
