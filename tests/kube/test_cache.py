"""The cache and its client, against a stand-in API server on loopback."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from autoscaler.kube.cache import Cache
from autoscaler.kube.credentials import Credentials
from autoscaler.kube.decoding import MOST_CHARACTERS, MOST_ENTRIES, bounded_entries
from autoscaler.kube.resources import PODS, Key
from autoscaler.kube.transport import connect
from tests.integration.rig import until

DEEP = '{"f:a":' * 9000 + '"]}\\""' + "}" * 9000


def item(name, spec="1"):
    return f'{{"metadata":{{"name":"{name}","namespace":"n","resourceVersion":"1"}},"spec":{spec},"last":true}}'


@pytest.fixture
async def world():
    """`refusals` are the statuses for the next requests that continue a list."""
    world = SimpleNamespace(items=[], refusals=[], pages=[], events=asyncio.Queue())

    async def serve(request):
        if "watch" in request.query:
            reply = web.StreamResponse()
            await reply.prepare(request)
            while True:
                await reply.write(f'{{"type":"ADDED","object":{await world.events.get()}}}\n'.encode())
        start, size = int(request.query.get("continue", 0)), int(request.query["limit"])
        world.pages.append(start)
        if start and world.refusals:
            return web.Response(status=world.refusals.pop(0))
        meta = {"resourceVersion": "1", "continue": str(start + size) * (start + size < len(world.items))}
        items = ",".join(world.items[start : start + size])
        return web.Response(text=f'{{"metadata":{json.dumps(meta)},"items":[{items}]}}')

    async def follow(parse=lambda manifest: manifest["last"]):
        cache = Cache(api, PODS, parse)
        tasks.append(asyncio.create_task(cache.run()))
        await until(cache.synced.is_set)
        return cache

    world.follow, tasks = follow, []
    async with RawTestServer(serve) as server, connect(Credentials(f"http://127.0.0.1:{server.port}")) as api:
        yield world
        for task in tasks:
            assert not task.done()
            task.cancel()


@pytest.mark.parametrize("spec", ['"' + "\\u003c" * 800_000 + '"', DEEP], ids=["large", "deep"])
async def test_an_extreme_object_is_listed_and_watched(world, spec):
    world.items = [item("a"), item("b", spec), item("c")]
    cache = await world.follow()
    assert list(cache.all()) == [True] * 3
    for name, each in (("d", spec), ("e", "1")):
        world.events.put_nowait(item(name, each))
    await until(lambda: len(cache.all()) == 5)


async def test_pages_shrink_until_they_fit(world, monkeypatch):
    monkeypatch.setattr("autoscaler.kube.client.LARGEST_OBJECT_BYTES", 50_000)
    world.items = [item(n, f'"{"x" * 20_000}"' if 10 <= n < 20 else "1") for n in range(600)]
    assert len((await world.follow()).all()) == 600
    assert len(world.pages) < 40


@pytest.mark.parametrize(
    ("refusals", "pages"),
    [([429, 429], [0, 250, 250, 250, 500]), ([503], [0, 250, 250, 500]), ([410], [0, 250, 0, 250, 500])],
)
async def test_a_list_resumes_unless_it_has_expired(world, refusals, pages):
    world.items, world.refusals = [item(n) for n in range(600)], refusals
    assert len((await world.follow()).all()) == 600
    assert world.pages == pages


async def test_an_object_that_cannot_be_read_stays_as_it_was(world):
    world.items = [item("a"), item("b", "0")]
    cache = await world.follow(lambda manifest: 1 / manifest["spec"])
    for event in (item("a", "0"), item("c")):
        world.events.put_nowait(event)
    await until(lambda: cache.get(Key("n", "c")))
    assert (cache.get(Key("n", "a")), cache.get(Key("n", "b"))) == (1, None)


def test_metadata_past_the_limits_keeps_what_podtide_reads():
    ours = {"podtide.dev/policy": "x" * 40_000, "autoscaling.knative.dev/class": "podtide"}
    usual = {"team": "shop"}
    assert bounded_entries({"notes": "x" * MOST_CHARACTERS} | ours | usual) == ours | usual
    flooded = bounded_entries({f"podtide.dev/n{n}": "" for n in range(9000)} | ours)
    assert len(flooded) == MOST_ENTRIES
    assert ours.items() <= flooded.items()
