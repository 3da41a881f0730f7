import asyncio
import random

import pytest
from h2.errors import ErrorCodes

from tests.activator.frames import asked, client_of, pod_of
from tests.activator.rig import autoscaler, until


async def test_internal_headers_are_stripped_and_the_rest_pass(rig):
    pods, client = await pod_of(rig), await client_of(rig)
    names = [("knative-serving-namespace", "ns"), ("knative-serving-revision", "app"), ("k-proxy-request", "x")]
    client.request("/a?b", *names, ("te", "trailers"), ("x-forwarded-for", "10.0.0.1"), ("mine", "1"))
    assert (await asked(pods)).seen[1].fields == {
        ":authority": "app.ns", ":method": "POST", ":scheme": "http", ":path": "/a?b", "te": "trailers", "mine": "1",
        "x-forwarded-for": "10.0.0.1, 127.0.0.1",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("limits", "fields", "status"),
    [
        ({"held_requests": 0}, [], "503"),
        ({"head_bytes": 1000}, [("large", "x" * 1000)], "431"),
        ({}, [("k-network-probe", "probe"), ("k-network-hash", "7")], "200"),
        ({}, [], "504"),
    ],
)
async def test_the_activators_own_answers_leave_the_connection_open(start, limits, fields, status):
    rig = await start(**limits)
    rig.show(autoscaler(annotations={"podtide.dev/timeout": "200ms"}, from_knative=True))
    rig.port = rig.shared_port
    client = await client_of(rig)
    for _ in range(2):
        reply = await client.whole(client.request("/", *fields, end=False))
        assert (reply.fields[":status"], reply.ended) == (status, True)
        assert ("retry-after" in reply.fields, "k-network-hash" in reply.fields) == (status == "503", status == "200")


async def test_held_bodies_are_bounded_and_block_no_other_stream(start):
    rig = await start(held_bytes_per_revision=150_000)
    client = await client_of(rig)
    streams = [client.request(end=False) for _ in range(3)]
    for stream in streams[:2]:
        await client.send(stream, bytes(65_535), end=False)
    await client.send(streams[2], bytes(30_000), end=False)
    assert (await client.whole(streams[2])).fields[":status"] == "503"
    assert rig.router.held.requests == 2


async def test_a_reader_that_gives_no_credit_stops_the_pod(rig):
    pods, client = await pod_of(rig), await client_of(rig)
    client.gives_credit = False
    stream, body = client.request(), random.Random(1).randbytes(10**6)
    pod = await asked(pods)
    replying = asyncio.create_task(pod.reply(1, body))
    await until(lambda: len(client.seen[stream].body) == 65_535 and not pod.framer.local_flow_control_window(1))
    assert not replying.done()
    client.gives_credit = True
    client.do("acknowledge_received_data", 65_535, stream)
    await replying
    assert (await client.whole(stream)).body == body


@pytest.mark.parametrize("how", ["reset", "goaway"])
async def test_what_a_pod_did_not_act_on_is_sent_again(rig, how):
    pods, client = await pod_of(rig), await client_of(rig)
    await client.send(stream := client.request(end=False), b"body")
    pod = await asked(pods)
    await pod.whole(1)
    if how == "reset":
        pod.do("reset_stream", 1, ErrorCodes.REFUSED_STREAM)
    else:
        pod.do("close_connection", last_stream_id=0)
    pod, again = (await asked(pods, 0, 3), 3) if how == "reset" else (await asked(pods, 1), 1)
    assert (await pod.whole(again)).body == b"body"
    await pod.reply(again, b"ok")
    assert (await client.whole(stream)).body == b"ok"


@pytest.mark.parametrize("replied", [False, True])
@pytest.mark.parametrize("how", ["reset", "close"])
async def test_what_a_pod_may_have_acted_on_is_not_and_never_looks_whole(rig, how, replied):
    pods, client = await pod_of(rig), await client_of(rig)
    stream, pod = client.request(), await asked(pods)
    if replied:
        await pod.reply(1, b"half", end=False)
        await until(lambda: client.seen[stream].body)
    pod.close() if how == "close" else pod.do("reset_stream", 1)
    reply = await client.whole(stream)
    assert (reply.fields[":status"], reply.reset) == (("200", ErrorCodes.INTERNAL_ERROR) if replied else ("502", None))


async def test_an_early_reply_ends_the_upload(rig):
    pods, client = await pod_of(rig), await client_of(rig)
    stream, pod = client.request(end=False), await asked(pods)
    await pod.reply(1, b"enough")
    pod.do("reset_stream", 1)
    await until(lambda: client.seen[stream].reset == ErrorCodes.NO_ERROR)
    assert (client.seen[stream].body, client.seen[stream].ended) == (b"enough", True)


async def test_a_pod_that_speaks_only_http1_is_named(rig):
    def refuse(_, writer):
        writer.write(b"HTTP/1.1 505 No\r\n\r\n")
        writer.write_eof()

    pod = await rig.pod(listening=False)
    pod.server = await asyncio.start_server(refuse, sock=pod.listener)
    client = await client_of(rig)
    assert b"does not speak it" in (await client.whole(client.request())).body


async def test_a_flood_of_resets_ends_the_connection(start):
    client = await client_of(await start(stream_resets_a_sweep=20, sweep_s=60))
    for _ in range(21):
        client.do("reset_stream", client.request(end=False))
    await until(lambda: client.goaway == ErrorCodes.ENHANCE_YOUR_CALM)


async def test_rubbish_or_silence_ends_the_connection(start):
    rig = await start(head_timeout_s=0.1)
    for rest in (b"XX\r\n\r\n", b"SM\r\n\r\n", b"SM\r\n\r\n\0\0\1\4\0\0\0\0\0x"):
        assert await (await rig.send(b"PRI * HTTP/2.0\r\n\r\n" + rest)).rest()


@pytest.mark.parametrize("seed", range(8))
async def test_streams_are_relayed_whole_however_the_bytes_are_split_and_whoever_leaves(rig, seed):
    chance = random.Random(seed)

    def split(data):
        cuts = sorted(chance.randint(0, len(data)) for _ in range(chance.choice((0, 1, 5))))
        return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]

    rig.show(autoscaler(container_concurrency=3))
    client, pods = await client_of(rig, split=split), await pod_of(rig, split=split)

    async def exchange(number):
        body, fate = chance.randbytes(chance.choice((0, 10, 100_000))), chance.choice(("whole", "whole", "leaves"))
        stream = client.request(f"/{number}", end=False)
        if fate == "leaves":
            await asyncio.sleep(chance.random() / 50)
            client.do("reset_stream", stream)
            return
        await client.send(stream, body, end=False)
        client.do("send_headers", stream, [("sum", str(sum(body)))], end_stream=True)
        there = await until(
            lambda: pods and next((n for n, s in pods[0].seen.items() if s.fields.get(":path") == f"/{number}"), None)
        )
        request = await pods[0].whole(there)
        assert (request.body, request.fields["sum"]) == (body, str(sum(body)))
        await pods[0].reply(there, body[::-1])
        assert (await client.whole(stream)).body == body[::-1]

    await asyncio.gather(*map(exchange, range(12)))
    await until(rig.counts_are_zero)
