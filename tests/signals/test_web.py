"""The kinds that speak HTTP, against stand-ins on loopback."""

import asyncio
import json
import ssl
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from autoscaler.policy.source_kinds.external_metrics import external_metrics
from autoscaler.policy.source_kinds.http import http
from autoscaler.policy.source_kinds.prometheus import prometheus
from autoscaler.policy.source_kinds.rabbitmq import rabbitmq
from decider.plugins.sources import close_clients, read
from podtide import Source, SourceError, source
from podtide.testing import read_signal
from tests.signals.servers import certificates

PAGE = '{"queues": [{"ready": 3}], "a.b": {"c": "4.5"}, "none": null, "owner": "someone", "odd": "NaN"}'
TWO = {"status": "success", "data": {"resultType": "scalar", "result": [0, "2"]}}


@pytest.fixture
async def site():
    site = SimpleNamespace(requests=[], reply=lambda: web.Response(text=PAGE))

    async def serve(request):
        site.requests.append(request)
        return site.reply()

    async def value(kind, secret=None, **options):
        given = Source(url=site.url, secret=secret or {}, namespace="shop")
        return await asyncio.to_thread(read_signal, kind, given, **options)

    async with RawTestServer(serve) as server:
        site.serve, site.value, site.url = serve, value, f"http://127.0.0.1:{server.port}/stats?v=1"
        yield site


@pytest.mark.parametrize(
    ("field", "value"),
    [("queues.0.ready", 3), ("a\\.b.c", 4.5), ("none", None), ("queues.1.ready", None), ("queues.x", None)],
)
async def test_a_field_is_a_dotted_path(site, field, value):
    assert await site.value(http, field=field) == value
    assert [request.path_qs for request in site.requests] == ["/stats?v=1"]


@pytest.mark.parametrize(
    ("field", "reply", "cause"),
    [
        ("owner", {"text": PAGE}, "^has no number at owner$"),
        ("odd", {"text": PAGE}, "gave NaN"),
        ("a", {"text": "<html>"}, "other than JSON"),
        ("a", {"text": "[" * 100_000}, "other than JSON"),
        ("a", {"text": " " * 2**21}, "sent more than"),
        ("a", {"status": 401}, "answered 401; check the source's Secret"),
        ("a", {"status": 302, "headers": {"Location": "/other"}}, "redirects are not followed"),
    ],
)
async def test_failures_name_their_cause(site, field, reply, cause):
    site.reply = lambda: web.Response(**reply)
    with pytest.raises(SourceError, match=cause):
        await site.value(http, field=field)
    assert len(site.requests) == 1


async def test_fields_that_are_wanted_together_share_a_request(site, monkeypatch):
    monkeypatch.setattr("autoscaler.policy.source_kinds.http.SHARED_FOR_S", 60)
    given = Source(url=site.url)
    for _ in range(2):
        assert await asyncio.gather(*(read(http, given, {"field": each}) for each in ("queues.0.ready", "x"))) == [
            3,
            None,
        ]
    await close_clients(given)
    assert len(site.requests) == 2


@pytest.mark.parametrize(
    ("secret", "header", "value"),
    [
        ({"token": "abc\n"}, "Authorization", "Bearer abc"),
        ({"username": "a", "password": "b"}, "Authorization", "Basic YTpi"),
        ({"header.X-Scope-OrgID": "team"}, "X-Scope-OrgID", "team"),
    ],
)
async def test_credentials(site, secret, header, value):
    await site.value(http, secret, field="a")
    assert site.requests[0].headers[header] == value


async def test_a_ca_and_a_client_certificate(site, tmp_path):
    secret = certificates(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "client.crt")
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    server = RawTestServer(site.serve)
    await server.start_server(ssl=tls)
    site.url = f"https://127.0.0.1:{server.port}"
    assert await site.value(http, secret, field="queues.0.ready") == 3
    for given, cause in [({}, "not trusted"), ({"ca.crt": secret["ca.crt"]}, "no co"), ({"ca.crt": "x"}, "as PEM")]:
        with pytest.raises(SourceError, match=cause):
            await site.value(http, given, field="a")
    await server.close()


@pytest.mark.parametrize(
    ("status", "more"),
    [
        pytest.param(200, {"warnings": ["store 10.0.0.1 is away"]}, id="Thanos or Mimir"),
        pytest.param(200, {"isPartial": True}, id="VictoriaMetrics"),
        pytest.param(200, {"isPartial": True, "data": {"resultType": "vector", "result": []}}, id="and empty"),
        pytest.param(200, {"warnings": ["PromQL warning: encountered a mix of histograms and floats"]}, id="left out"),
        pytest.param(206, {}, id="partial content"),
    ],
)
async def test_a_partial_answer_of_prometheus_is_a_failure(site, status, more):
    whole = {"isPartial": False, "warnings": ["PromQL info: metric might not be a counter"]}
    site.reply = lambda: web.json_response(TWO | whole)
    assert await site.value(prometheus, query="2") == 2
    site.reply = lambda: web.json_response(TWO | more, status=status)
    with pytest.raises(SourceError, match=r"^warned that its answer may be partial$"):
        await site.value(prometheus, query="2")


@pytest.mark.parametrize("status", [400, 401, 403, 404, 405, 501])
async def test_a_proxy_that_refuses_one_method_is_asked_with_the_other(site, status):
    given, allowed = Source(url=site.url), "GET"
    site.reply = lambda: web.json_response(TWO) if site.requests[-1].method == allowed else web.Response(status=status)
    for allowed in ("GET", "GET", "POST", "POST"):  # noqa: B007
        assert await read(prometheus, given, {"query": 'a{b="c&d"} + 1'}) == 2
    assert [each.method for each in site.requests] == ["POST", "GET", "GET", "GET", "POST", "POST"]
    assert dict(site.requests[1].query) == {"v": "1", "query": 'a{b="c&d"} + 1'}
    allowed = None
    with pytest.raises(SourceError, match=f"answered {status}"):
        await read(prometheus, given, {"query": "2"})
    await close_clients(given)


async def test_external_metrics_are_added_up_and_stay_in_the_namespace(site, tmp_path, monkeypatch):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": site.url.partition("/stats")[0]}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    items = [{"value": "1500m"}, {"value": "2k"}, {"value": "-1"}]
    site.reply = lambda: web.json_response({"metadata": {}, "items": items})
    assert await site.value(external_metrics, metric="s0-lag", labels={"scaledobject.keda.sh/name": "a"}) == 2000.5
    assert site.requests[0].path == "/apis/external.metrics.k8s.io/v1beta1/namespaces/shop/s0-lag"
    assert site.requests[0].query["labelSelector"] == "scaledobject.keda.sh/name=a"
    items.clear()
    assert await site.value(external_metrics, metric="lag") is None
    for metric in ("..", "../other/lag", "a?b", "a%2Fb"):
        with pytest.raises(SourceError, match="no metric's name"):
            await site.value(external_metrics, metric=metric)
    assert len(site.requests) == 2
    site.reply = lambda: web.json_response({"metadata": {"continue": "more"}, "items": [{"value": "1"}]})
    with pytest.raises(SourceError, match="only some of the metric's series"):
        await site.value(external_metrics, metric="lag")


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda given: int(given.secret["password"][:5]), r"^raised ValueError at test_web.py, line \d+$"),
        (lambda given: given.secret["password"], "^returned a str;"),
        (lambda given: SourceError(f"{given.url} refused {given.secret}"), r"^\[hidden\] refused .*'\[hidden\]'"),
        (lambda given: SourceError(f"bobbin of {given.secret['user']}"), r"^bobbin of \[hidden\]$"),
    ],
)
def test_no_message_of_a_plugin_holds_a_secret(act, message):
    @source
    def careless(given):
        if isinstance(result := act(given), Exception):
            raise result
        return result

    given = Source(url="amqp://broker", secret={"password": "hunter\\22\n", "user": "bob"})
    with pytest.raises(SourceError, match=message) as raised:
        read_signal(careless, given)
    assert "hunt" not in f"{raised.value} {raised.value.__context__} {given}"


async def test_a_rabbitmq_that_gives_no_live_totals_is_read_by_its_statistics(site):
    def reply():
        return web.json_response(
            {"type": "classic"} | ({} if "disable_stats" in site.requests[-1].query else {"messages": 4})
        )

    site.reply = reply
    assert await asyncio.to_thread(read_signal, rabbitmq, Source(url=site.url), queue="jobs") == 4
