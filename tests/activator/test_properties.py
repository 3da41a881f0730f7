"""Seeded random cases: bytes split anywhere, and clients and pods that come and go."""

import asyncio
import random

import pytest

from activator.http1.bodies import ChunkedBody
from activator.http1.reader import Reader
from tests.activator.rig import OK, autoscaler, request, until

# Payloads made of what could be mistaken for framing.
WORDS = [b"\r\n", b"\r\n\r\n", b"\n\n", b"0\r\n\r\n", b"GET / HTTP/1.1\r\n", b"HTTP/1.1 200 OK\r\n", b"\x00", b"x" * 40]


def pieces(rng, data):
    longest, at = rng.choice([1, 3, 20, 500]), 0
    while at < len(data):
        yield data[at : (at := at + rng.randint(1, longest))]


def payload(rng):
    return b"".join(rng.choices(WORDS, k=rng.randint(0, 6)))


def chunked(rng, body, trailers):
    lines = [b"%x\r\n", b"00%X\r\n", b"%x;name=value\r\n"]
    chunks = b"".join(rng.choice(lines) % len(piece) + piece + b"\r\n" for piece in pieces(rng, body))
    return chunks + b"0\r\n" + b"".join(b"Sum: %b\r\n" % each.encode() for each in trailers) + b"\r\n"


def framed(rng, start):
    """Return a message's bytes, and the body and trailers that it holds."""
    body = payload(rng)
    if rng.random() < 0.5:
        return b"%bContent-Length: %d\r\n\r\n%b" % (start, len(body), body), (body, [])
    trailers = ["1", "2"][: rng.randint(0, 2)]
    return start + b"Transfer-Encoding: chunked\r\n\r\n" + chunked(rng, body, trailers), (body, trailers)


async def dribble(rng, peer, data):
    for piece in pieces(rng, data):
        peer.send(piece)
        # Two turns of the loop: one to write the piece, and one for the activator to read it alone.
        await asyncio.sleep(0)
        await asyncio.sleep(0)


def test_a_chunked_body_ends_at_its_last_byte_however_it_is_split():
    for seed in range(500):
        rng, reader, decoder, decoded = random.Random(seed), Reader(), ChunkedBody(1000), b""
        body, trailers, following = payload(rng), ["1"][: seed % 2], payload(rng)
        for piece in pieces(rng, chunked(rng, body, trailers) + following):
            reader.buffer += piece
            decoded += decoder.read(reader)
        assert (decoded, decoder.done, reader.buffer) == (body, True, following), seed
        assert decoder.trailers == b"Sum: 1\r\n" * len(trailers), seed


@pytest.mark.parametrize("seed", range(25))
async def test_a_pipeline_is_relayed_whole_however_both_sides_split_it(rig, seed):
    rng = random.Random(seed)
    requests = [framed(rng, rng.choice([b"", b"\r\n"]) + b"PUT /%d HTTP/1.1\r\nHost: app\r\n" % n) for n in range(5)]
    pod, client = await rig.pod(), await rig.send()
    async with asyncio.TaskGroup() as group:
        group.create_task(dribble(random.Random(-seed), client, b"".join(data for data, _ in requests)))
        for number, (_, sent) in enumerate(requests):
            seen = await pod.next()
            assert (seen.url, (seen.body, seen["sum"])) == (f"/{number}", sent)
            data, replied = framed(rng, b"HTTP/1.1 200 OK\r\n")
            hints = rng.randint(0, 1)
            await dribble(rng, seen.peer, b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" * hints + data)
            if hints:
                assert (await client.message())["link"] == ["</a>"]
            reply = await client.message()
            assert (reply.body, reply["sum"]) == replied


@pytest.mark.parametrize("seed", range(8))
async def test_no_slot_is_lost_or_oversold_whoever_leaves(rig, seed):
    rng, clients, answered = random.Random(seed), [], set()
    rig.show(autoscaler(container_concurrency=2))
    pods = [await rig.pod()]

    def working(pod):
        return [each for each in pod.requests if id(each) not in answered and not each.peer.writer.is_closing()]

    def answer(message):
        answered.add(id(message))
        message.peer.send(OK)

    for _ in range(150):
        pod = rng.choice(pods)
        match rng.choice(["send"] * 5 + ["answer"] * 4 + ["leave", "cut", "flap", "replace"]):
            case "send":
                clients.append(await rig.send(request(method=rng.choice(["GET", "POST"]))))
            case "answer" if working(pod):
                answer(rng.choice(working(pod)))
            case "leave" if clients:
                clients.pop(rng.randrange(len(clients))).close()
            case "cut" if pod.peers:
                rng.choice(pod.peers).close()
            case "flap":
                rig.show(pod.record, ready=rng.random() < 0.7)
            case "replace":
                pods.append(await rig.pod())
                if len(pods) > 3:
                    pods.remove(pod)
                    pod.close()
                    rig.delete(pod.record)
        await asyncio.sleep(0)
        assert all(len(working(pod)) <= 2 for pod in pods)

    for pod in pods:
        rig.show(pod.record)
        pod.reply = OK
        for message in working(pod):
            answer(message)
    assert {(await client.message()).status for client in clients} <= {200, 502}
    await until(rig.counts_are_zero)
    for pod in pods:
        pod.reply = None
    for _ in range(2 * len(pods)):
        await rig.send(request("/last"))
    await until(lambda: all(pod.paths.count("/last") == 2 for pod in pods))
