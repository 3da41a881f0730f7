"""The kind `prometheus`, against a real server that scrapes itself."""

import time
from contextlib import suppress

import pytest

from autoscaler.policy.source_kinds.prometheus import prometheus
from podtide import Source, SourceError
from podtide.testing import read_signal
from tests.signals.servers import free_port, prometheus_server

CONFIG = """
global: {scrape_interval: 1s}
scrape_configs: [{job_name: self, static_configs: [{targets: ["127.0.0.1:PORT"]}]}]
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    port, deadline = free_port(), time.monotonic() + 90
    with prometheus_server(port, tmp_path_factory.mktemp("prometheus"), CONFIG.replace("PORT", str(port))):
        source = Source(url=f"http://127.0.0.1:{port}/")
        while True:
            with suppress(SourceError):
                if read_signal(prometheus, source, query="up"):
                    break
            assert time.monotonic() < deadline
            time.sleep(0.1)
        yield source


@pytest.mark.parametrize(
    ("query", "value"),
    [('sum(up{job="self"}) * 40', 40), ("1 + 1.5", 2.5), ('up{job="a&query=1"}', None), ("-up", -1)],
)
def test_one_number_or_none(source, query, value):
    assert read_signal(prometheus, source, query=query) == value


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("go_gc_duration_seconds", "several series"),
        (f'label_replace(up, "a", "{"x" * 70_000}", "", "")', "sent more than 65536 bytes"),
        ("0 / 0", "gave NaN"),
        ("up / 0", "infinite"),
        ("up[1m]", "range or text"),
        ('"text"', "range or text"),
        ("sum(", "refused the query: .*parse error"),
    ],
    ids=lambda each: each[:20],
)
def test_anything_else_is_a_failure(source, query, cause):
    with pytest.raises(SourceError, match=cause):
        read_signal(prometheus, source, query=query)


def test_the_url_may_name_the_endpoint_and_a_wrong_one_fails(source):
    assert read_signal(prometheus, Source(url=source.url + "api/v1/query"), query="up") == 1
    with pytest.raises(SourceError, match="answered 404"):
        read_signal(prometheus, Source(url=source.url + "graph"), query="up")
