"""What `podtide import` sends, and what it makes of a server that is no healthy Prometheus."""

import asyncio
import base64
import ssl

import pytest
from aiohttp import web

from autoscaler.tools.importing import prometheus
from autoscaler.tools.importing.intervals import Intervals
from autoscaler.tools.importing.prometheus import ImportFailure, connected
from tests.cli.run import podtide
from tests.signals.servers import certificates, free_port

INTERVALS = Intervals(0, 60, 10)
NO_NAMES = {"status": "success", "data": []}


@pytest.fixture
async def serve():
    runners = []

    async def serve(*replies, tls=None):
        """The last reply is repeated. Returns the address, and the requests as they come."""
        requests, port = [], free_port()

        async def handle(request):
            requests.append(request)
            return web.json_response(**replies[min(len(requests), len(replies)) - 1])

        runners.append(runner := web.ServerRunner(web.Server(handle)))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        return f"{'https' if tls else 'http'}://127.0.0.1:{port}", requests

    yield serve
    for runner in runners:
        await runner.cleanup()


async def test_only_the_given_credentials_are_sent(serve, tmp_path):
    url, requests = await serve({"data": NO_NAMES})
    proxy, through_proxy = await serve({"data": NO_NAMES})
    (tmp_path / ".netrc").write_text("default login me password mine")
    (tmp_path / "token").write_text("s3cret\n")
    env = {"HOME": str(tmp_path), "NETRC": str(tmp_path / ".netrc"), "http_proxy": proxy, "no_proxy": ""}
    for words in (
        [url],
        [url, "--token-file", tmp_path / "token", "--header", "X-Scope-OrgID: shop"],
        [url.replace("//", "//me:s3cret@")],
    ):
        done = await asyncio.to_thread(podtide, "import", *words, **env)
        assert "none of Knative's request metrics" in done.stderr
        assert "s3cret" not in done.stderr
    assert [(each.headers.get("Authorization"), each.headers.get("X-Scope-OrgID")) for each in requests] == [
        (None, None),
        ("Bearer s3cret", "shop"),
        (f"Basic {base64.b64encode(b'me:s3cret').decode()}", None),
    ]
    assert not through_proxy


async def test_a_redirect_is_not_followed(serve):
    elsewhere, leaked = await serve({"data": NO_NAMES})
    url, _ = await serve({"data": {}, "status": 302, "headers": {"Location": elsewhere}})
    with pytest.raises(ImportFailure, match="redirects"):
        async with connected(url, {"token": "s3cret"}) as server:
            await server.metric_names(INTERVALS)
    assert not leaked


async def test_a_private_ca_and_a_client_certificate(serve, tmp_path):
    secret = certificates(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "client.crt")
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    url, _ = await serve({"data": NO_NAMES}, tls=tls)
    async with connected(url, secret) as server:
        assert await server.metric_names(INTERVALS) == set()
    with pytest.raises(ImportFailure, match="--ca-file"):
        async with connected(url, {}) as server:
            await server.metric_names(INTERVALS)


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([{"data": {}, "status": 503}, {"data": {}, "status": 429}, {"data": NO_NAMES}], None),
        ([{"data": NO_NAMES | {"isPartial": True}}], "answer is partial"),
        ([{"data": NO_NAMES | {"warnings": ["store 2 is away"]}}], "answer is partial"),
        ([{"data": {}, "status": 401}], "check --token-file"),
        ([{"text": "<html>"}], "does not answer as Prometheus does"),
        ([{"data": {"status": "success", "data": {"a": 1}}}], "does not answer as Prometheus does"),
    ],
)
async def test_a_server_in_trouble(serve, monkeypatch, replies, message):
    monkeypatch.setattr(prometheus, "RETRY_DELAYS_S", (0, 0))
    url, _ = await serve(*replies)
    async with connected(url, {}) as server:
        if message is None:
            assert await server.metric_names(INTERVALS) == set()
        else:
            with pytest.raises(ImportFailure, match=message):
                await server.metric_names(INTERVALS)
