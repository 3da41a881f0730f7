"""A scrape follows a redirect only within the pod's own address and port."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from autoscaler.controller.scraping.fetch import RefusedError, ScrapeError, Session


@pytest.fixture
async def pod():
    """Redirects every path but /metrics/ to `location`. Another server stands for everywhere else."""

    async def handler(request):
        pod.requests.append((request.path_qs, request.transport))
        if request.path == "/metrics/":
            return web.Response(text="jobs 1")
        location = pod.location.format(port=pod.port, other=other.port)
        return web.Response(status=307, headers={"Location": location}, text="moved")

    async with RawTestServer(handler) as pod, RawTestServer(handler) as other, Session() as session:
        pod.requests, pod.session, pod.request = [], session, ("127.0.0.1", pod.port, "/metrics", "*/*", 1000)
        yield pod


@pytest.mark.parametrize("location", ["/metrics/", "metrics/", "http://127.0.0.1:{port}/metrics/?a=b#c"])
async def test_a_redirect_within_the_pod_is_followed_on_the_same_connection(pod, location):
    pod.location = location
    assert [await pod.session.fetch(*pod.request) for _ in range(2)] == [b"jobs 1"] * 2
    assert len({transport for _, transport in pod.requests}) == 1
    assert [page async for page in pod.session.fetch_again(*pod.request, times=3)] == [b"jobs 1"] * 3
    assert len({transport for _, transport in pod.requests}) == 4


@pytest.mark.parametrize(
    "location",
    [
        "http://127.0.0.1:{other}/metrics/",
        "//localhost:{port}/metrics/",
        "https://127.0.0.1:{port}/metrics/",
        "http://127.0.0.1:port/metrics/",
        "/metrics/ x",
    ],
)
async def test_no_other_redirect_is_followed(pod, location):
    pod.location = location
    with pytest.raises(ScrapeError, match="not followed"):
        await pod.session.fetch(*pod.request)
    assert len(pod.requests) == 1


async def test_a_loop_ends(pod):
    pod.location = "/again"
    with pytest.raises(ScrapeError, match="more than 3 times"):
        await pod.session.fetch(*pod.request)
    assert len(pod.requests) == 4


async def test_a_drain_call_follows_none(pod):
    pod.location = "/metrics/"
    with pytest.raises(RefusedError, match="not followed"):
        await pod.session.call("PUT", "127.0.0.1", pod.port, "/drain")
