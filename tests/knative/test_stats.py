import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from autoscaler.controller.scraping.fetch import Session
from autoscaler.controller.scraping.queue_proxy import ProxyReading, direct_load, read_stat, sample_size
from tests.knative.queue_proxy import encode
from tests.knative.revisions import RECORDINGS

RECORDED = json.loads((RECORDINGS / "wire.json").read_text())["queue_proxy_stat"]


async def read(body):
    async def handler(_):
        return web.Response(body=body)

    reading = ProxyReading()
    async with RawTestServer(handler) as server, Session() as session:
        await read_stat(session, "127.0.0.1", reading, 0, server.port)
    return reading


async def test_a_real_stat_is_read_and_its_proxied_part_left_out():
    stat = (await read(bytes.fromhex(RECORDED["hex"]))).stat
    assert direct_load(stat, counts_requests=True) == 50 - 30
    assert direct_load(stat, counts_requests=False) == pytest.approx(0.0277554 - 0.0182930, abs=1e-6)


def test_the_stand_in_encodes_as_the_real_one():
    name, *figures, _ = RECORDED["stat"].values()
    assert RECORDED["hex"].startswith(encode(name.encode(), *figures).hex())


@pytest.mark.parametrize(
    "body", [b"", b"activity 1\n", encode(b"pod", float("nan"), 0, 0, 0), encode(b"pod", -1, 0, 0, 0)]
)
async def test_rubbish_is_not_an_idle_pod(body):
    reading = await read(body)
    assert (reading.stat, reading.quiet_since) == (None, None)
    assert "other than a queue-proxy's stat" in reading.failure


def test_large_revisions_are_sampled_as_knative_does():
    assert [sample_size(pods) for pods in (0, 3, 4, 5, 10, 20, 100, 1000)] == [0, 3, 4, 4, 7, 9, 14, 16]
