import asyncio
from types import FunctionType, SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from autoscaler.controller.scraping.fetch import Session
from autoscaler.controller.scraping.pod_metrics import Reading, read_metrics
from autoscaler.policy.plugins.catalog import built_in_plugins, describe
from autoscaler.policy.settings.policy import Scrape
from decider.engine.freshness import metrics_problem
from decider.removal.workload import PodState
from podtide import Pod, guard, reads
from tests.plugins.rig import policy_of, share

CROWDED = "jobs 3\n" + "".join(f'other{{n="{n}"}} 1\n' for n in range(5001))


def problem(reading, now):
    return metrics_problem(PodState("pod", "pod", metrics_at=reading.began_at, metrics_failure=reading.failure), now)


@pytest.fixture
async def scrape():
    """Serves a reply on loopback and scrapes it."""
    reading, replies, paths = Reading(), [], []

    async def handler(request):
        paths.append(request.path)
        reply = web.Response(text=replies[-1]) if isinstance(replies[-1], str) else replies[-1]
        return (reply() if isinstance(reply, FunctionType) else reply) or await asyncio.Event().wait()

    async def read(reply, now=0, names=None, path="/metrics", **keywords):
        replies.append(reply)
        await read_metrics(
            session,
            SimpleNamespace(ip="127.0.0.1", app_port=server.port),
            Scrape(path=path),
            names,
            reading,
            now,
            share(),
            **keywords,
        )
        assert set(paths) == {path}
        paths.clear()
        return Pod(name="pod", metrics=reading.metrics), reading

    async with RawTestServer(handler) as server, Session() as session:
        yield read


async def test_labels_select_and_series_add_up(scrape):
    page = "# HELP x y\r\n# TYPE vllm:waiting gauge\r\n"
    page += 'vllm:waiting{model="a"} 2\r\n\r\nvllm:waiting{model="b"} 3 17\r\nnan NaN\r\n'
    pod, _ = await scrape(page)
    assert (pod.metric("vllm:waiting"), pod.metric("vllm:waiting", {"model": "b"})) == (5, 3)
    assert [pod.metric("vllm:waiting", {"model": "c"}), pod.metric("nan"), pod.metric("absent")] == [None] * 3


@pytest.mark.parametrize(
    ("page", "name"),
    [
        ("# TYPE jobs_total counter\njobs_total {}", "jobs_total"),
        ("# TYPE jobs counter\njobs {}", "jobs"),
        ("jobs_total {}", "jobs_total"),
    ],
)
async def test_counters_become_rates_and_survive_a_reset(scrape, page, name):
    rates = [
        (await scrape(page.format(total), now, {name}))[0].metric(name) for now, total in [(0, 100), (2, 120), (4, 6)]
    ]
    assert rates == [None, 10, 3]


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        pytest.param(lambda: None, "did not answer within 2s", id="hangs"),
        pytest.param(lambda: web.Response(status=500), "answered 500", id="fails"),
        pytest.param(
            lambda: web.Response(status=302, headers={"Location": "mailto:a"}), "not followed", id="redirects"
        ),
        pytest.param(lambda: "<html>Hello there</html>", "other than Prometheus text", id="a web page"),
        pytest.param(lambda: "a 1\n" * 300_000, "more than 1048576 bytes", id="too long"),
        pytest.param(lambda: "a 1\n" * 5001, "more than 5000 series", id="too many series"),
    ],
)
async def test_a_failed_scrape_leaves_no_value(scrape, reply, why):
    await scrape("activity 0")
    pod, reading = await scrape(reply())
    assert pod.metric("activity") is None
    assert why in problem(reading, 0)


async def test_a_reading_goes_stale(scrape):
    _, reading = await scrape("activity 0")
    assert (problem(reading, 10), problem(reading, 11)) == (None, "was last read over 10s ago")


async def test_a_counter_that_a_policy_starts_to_keep_has_no_rate_until_it_is_read_twice(scrape):
    rates = []
    for now, names in enumerate([{"a_total"}, {"a_total", "b_total"}, {"a_total", "b_total"}]):
        pod, _ = await scrape(f"a_total {2 * now}\nb_total {10**6 + 5 * now}", now, names, required={"a_total"})
        rates.append((pod.metric("a_total"), pod.metric("b_total")))
    assert rates == [(None, None), (2, None), (2, 5)]


async def test_a_wider_filter_is_noticed_when_the_next_reading_comes_too_soon_for_a_rate(scrape):
    steps = [(0, {"a"}), (0.1, {"a", "b_total"}), (1, {"a", "b_total"}), (2, {"a", "b_total"})]
    rates = [(await scrape("a 1\nb_total 1000", now, names))[0].metric("b_total") for now, names in steps]
    assert rates == [None, None, None, 0]


async def test_a_series_that_appears_under_the_same_filter_counts_from_zero(scrape):
    await scrape('jobs_total{code="200"} 7', 0, {"jobs_total"})
    pod, _ = await scrape('jobs_total{code="200"} 7\njobs_total{code="500"} 4', 2, {"jobs_total"})
    assert pod.metric("jobs_total") == 2


async def test_totals_from_another_path_are_not_compared(scrape):
    steps = [(0, 5, "/metrics"), (1, 10**6, "/stats"), (2, 10**6 + 3, "/stats")]
    rates = [(await scrape(f"a_total {total}", now, path=path))[0].metric("a_total") for now, total, path in steps]
    assert rates == [None, None, 3]


@pytest.mark.parametrize(
    ("where", "required", "stands"),
    [
        pytest.param(Scrape(), {"a"}, True, id="a metric that was kept"),
        pytest.param(Scrape(), {"a", "c"}, False, id="a newly named metric"),
        pytest.param(Scrape(), None, False, id="all metrics"),
        pytest.param(Scrape(port=9000), {"a"}, False, id="another port"),
        pytest.param(None, set(), False, id="no scraping"),
    ],
)
async def test_a_reading_stands_only_for_what_it_kept(scrape, where, required, stands):
    _, reading = await scrape("a 1\nb 1\nc 1", 0, {"a", "b"})
    reading.require(where, required)
    assert (problem(reading, 0), bool(reading.metrics)) == (
        (None, True) if stands else ("has not been read yet", False)
    )
    assert (reading.began_at == 0) == stands


@pytest.mark.parametrize(("where", "required"), [(Scrape(), {"b"}), (Scrape(path="/stats"), {"a"})])
async def test_a_scrape_that_began_before_a_policy_edit_does_not_count(scrape, where, required):
    _, reading = await scrape("a 1\nb 1", 0, {"a"})

    def edit_and_reply():
        reading.require(where, required)
        return web.Response(text="a 1\nb 1")

    await scrape(edit_and_reply, 1, {"a"})
    assert (problem(reading, 1), reading.metrics) == ("has not been read yet", {})


@guard
@reads(metrics="jobs")
def declared(fleet): ...


@guard
def undeclared(fleet, *, metric: str = "jobs"): ...


@pytest.mark.parametrize(
    ("guards", "jobs"),
    [
        ("declared", 3),
        ("undeclared", None),
        ("declared, {use: undeclared, shadow: true}", 3),
        ("declared, {use: metric-above, metric: other, shadow: true}", 3),
    ],
)
async def test_a_crowded_page_fails_only_if_an_acting_plugin_may_read_all_of_it(scrape, guards, jobs):
    catalog = {**built_in_plugins(), **{each.__name__: describe(each, "own.py") for each in (declared, undeclared)}}
    policy = policy_of(f"guards: [{guards}]", catalog)
    pod, reading = await scrape(CROWDED, 0, policy.metrics_to_keep, required=policy.required_metrics)
    assert (pod.metric("jobs"), problem(reading, 0) is None) == (jobs, jobs is not None)


@pytest.mark.parametrize("line", ["other nonsense", "other " + "1" * 5000], ids=["not a number", "too long"])
async def test_a_bad_line_that_only_a_shadow_entry_reads_fails_nothing(scrape, line):
    pod, reading = await scrape(f"jobs 3\n{line}", 0, {"jobs", "other"}, required={"jobs"})
    assert (pod.metric("jobs"), pod.metric("other"), problem(reading, 0)) == (3, None, None)
