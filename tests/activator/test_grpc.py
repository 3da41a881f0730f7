"""grpcio on both sides of the proxy."""

import asyncio

import grpc
import pytest

from tests.activator.rig import LOOPBACK, autoscaler, pod_record, until

KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
LARGE = bytes(range(256)) * 2**12


class Echo:
    def __init__(self):
        self.cancelled = asyncio.Event()
        self.called = asyncio.Event()

    async def unary_unary(self, message, context):
        self.called.set()
        if message == b"fail":
            await context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")
        if message == b"hang":
            context.add_done_callback(lambda _: self.cancelled.set())
            await asyncio.Event().wait()
        if message == b"slow":
            await asyncio.sleep(0.5)
        context.set_trailing_metadata([("seen", dict(context.invocation_metadata()).get("sent", ""))])
        return message

    async def unary_stream(self, message, _):
        for _ in range(3):
            yield message

    async def stream_unary(self, messages, _):
        return b"".join([message async for message in messages])

    async def stream_stream(self, messages, _):
        async for message in messages:
            yield message


@pytest.fixture
async def serve(rig):
    """Starts a server whose record the activator has not been shown."""
    servers = []

    async def start(*options):
        server, echo = grpc.aio.server(options=options), Echo()
        handlers = {kind: getattr(grpc, f"{kind}_rpc_method_handler")(getattr(echo, kind)) for kind in KINDS}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Echo", handlers)])
        echo.record, echo.server = pod_record(server.add_insecure_port(f"{LOOPBACK}:0")), server
        await server.start()
        servers.append(server)
        return echo

    yield start
    for server in servers:
        await server.stop(None)


@pytest.fixture
async def call(rig):
    options = [("grpc.default_authority", "app.ns"), ("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
    async with grpc.aio.insecure_channel(f"{LOOPBACK}:{rig.port}", options) as channel:
        yield lambda kind, *sent, **more: getattr(channel, kind)(f"/Echo/{kind}")(*sent, timeout=20, **more)


@pytest.mark.parametrize("kind", KINDS)
async def test_each_kind_of_call_wakes_a_revision_and_carries_large_messages(rig, serve, call, kind):
    sends_many, gets_many = (word == "stream" for word in kind.split("_"))
    started = call(kind, iter([LARGE] * 3) if sends_many else LARGE)
    await until(lambda: rig.router.held.requests == 1)
    assert rig.router.held.bytes < 70_000
    rig.show((await serve()).record)
    replies = [reply async for reply in started] if gets_many else [await started]
    assert b"".join(replies) == LARGE * (3 if sends_many or gets_many else 1)


async def test_an_open_stream_counts_and_takes_a_slot(rig, serve, call):
    rig.show(autoscaler(container_concurrency=1))
    rig.show((await serve()).record)
    chat = call("stream_stream")
    await chat.write(b"one")
    assert await chat.read() == b"one"
    second = call("unary_unary", b"two")
    await until(lambda: rig.router.held.requests == 1)
    await chat.write(LARGE)
    assert await chat.read() == LARGE
    await chat.done_writing()
    assert await second == b"two"


async def test_metadata_errors_and_cancellation_pass(rig, serve, call):
    echo = await serve()
    rig.show(echo.record)
    tagged = call("unary_unary", b"", metadata=[("sent", "hello")])
    assert (await tagged.trailing_metadata())["seen"] == "hello"
    failed = call("unary_unary", b"fail")
    assert (await failed.code(), await failed.details()) == (grpc.StatusCode.NOT_FOUND, "no such thing")
    echo.called.clear()
    hanging = call("unary_unary", b"hang")
    await echo.called.wait()
    hanging.cancel()
    await until(echo.cancelled.is_set)


async def test_more_calls_than_a_pod_takes_on_one_connection(rig, serve, call):
    calls = [call("unary_unary", b"%d" % number) for number in range(200)]
    await until(lambda: rig.router.held.requests == 200)
    rig.show((await serve(("grpc.max_concurrent_streams", 8))).record)
    assert await asyncio.gather(*calls) == [b"%d" % number for number in range(200)]


async def test_a_pod_and_an_activator_that_shut_down_finish_their_calls(rig, serve, call):
    old, new = await serve(), await serve()
    rig.show(old.record)
    slow = call("unary_unary", b"slow")
    await old.called.wait()
    rig.server.draining = True
    await old.server.stop(5)
    assert await slow == b"slow"
    rig.show(new.record)
    assert await call("unary_unary", b"next") == b"next"


async def test_a_pod_that_dies_gives_unavailable(rig, serve, call):
    echo = await serve()
    rig.show(echo.record)
    hanging = call("unary_unary", b"hang")
    await echo.called.wait()
    await echo.server.stop(None)
    assert await hanging.code() == grpc.StatusCode.UNAVAILABLE
