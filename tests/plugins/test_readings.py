"""From a page's text to a plugin's answer, with other authors' plugins in real worker processes."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytest_asyncio

from autoscaler.controller.scraping.pod_metrics import Reading, read_metrics
from autoscaler.policy.plugins.catalog import PluginError
from autoscaler.policy.plugins.loader import PluginLoader
from autoscaler.policy.settings.policy import Scrape
from podtide import Doubt, HoldAll, Pod
from podtide.testing import fleet, pod
from tests.plugins.rig import call, faults_of, policy_of, share

pytestmark = pytest.mark.asyncio(loop_scope="module")

SUMMARY = "# TYPE jobs summary\njobs_count 3\njobs_sum 40\n"
COUNTER = "# TYPE jobs_total counter\njobs_total 3\n"
UNUSED = "# HELP jobs Jobs in hand.\n# TYPE jobs gauge\n"
NO_TYPE, ABOVE, UNREAD = "has no type", "is above 0", "cannot be read"
ENDED = "moves only when a job ends"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def catalog(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    shutil.copy(Path(__file__).with_name("reading.py"), folder)
    async with PluginLoader(folder) as loader:
        assert not loader.faults
        yield loader.catalog


@pytest.fixture
def answer(catalog):
    async def first_entrys(text, *pages):
        """The pod serves these pages, a second apart."""
        policy, reading = policy_of(text, catalog), Reading()
        record = SimpleNamespace(ip="pod", app_port=8080)
        for now, page in enumerate(pages if policy.scraped else ()):

            async def fetch(*_, page=page):
                return page.encode()

            session = SimpleNamespace(fetch=fetch)
            await read_metrics(session, record, Scrape(), policy.metrics_to_keep, reading, now, share())
        entry = next(each for each in policy.entries if each.plugin.name in text)
        return (await call(entry, fleet(Pod(name="pod", metrics=reading.metrics), scraped=bool(policy.scraped))))[0]

    return first_entrys


@pytest.mark.parametrize(
    ("options", "pages", "reason"),
    [
        ("metric: jobs_total", ["jobs_total 3"] * 2, NO_TYPE),
        ("metric: jobs_total", ["# TYPE jobs_total untyped\njobs_total 3"] * 2, NO_TYPE),
        ("metric: jobs, missing: 0", ["jobs_total 3"] * 2, NO_TYPE),
        ("metric: jobs_total", ["jobs_total 3", "jobs_total 0"], None),
        ("metric: jobs_total, labels: {q: a}", ['jobs_total{q="a"} 0\njobs_total{q="b"} 3'] * 2, None),
        ("metric: jobs_total, read: raw", ["jobs_total 3"], ABOVE),
        ("metric: jobs_total, read: rate", ["jobs_total 3"] * 2, None),
        ("metric: jobs_total", ["# TYPE jobs_total gauge\njobs_total 3"], ABOVE),
        ("metric: jobs_total", [COUNTER] * 2, None),
        ("metric: jobs_total", ["# TYPE jobs counter\njobs_total 3"] * 2, None),
        ("metric: jobs_count", [SUMMARY] * 2, ENDED),
        ("metric: jobs_count, missing: 0", ["# TYPE jobs histogram\njobs_count 0"] * 2, ENDED),
        ("metric: jobs_sum", [SUMMARY, SUMMARY.replace("40", "50")], ABOVE),
        ("metric: jobs_count, read: rate", [SUMMARY] * 2, None),
        ("metric: jobs_done_total", ["# TYPE jobs_done_total counter\njobs_done_total 0"] * 2, ENDED),
        ("metric: jobs_not_done", ["jobs_not_done 0"], None),
        ("metric: jobs, missing: 0, labels: {queue: a}", ['jobs{q="a"} 3'], "none of its series has the label queue"),
        ("metric: jobs", ["jobs 2\njobs 0"], ABOVE),
        ("metric: jobs_count, read: raw", [SUMMARY], ABOVE),
        ("metric: done, read: rate", ["done 3", "done 3"], None),
        ("metric: done, read: rate", ["done 3", "done 4"], ABOVE),
        ("metric: jobs", [UNUSED], "publish it from its start"),
        ("metric: jobs, missing: 0", [UNUSED], None),
        ("metric: jobs, missing: 0", [""], None),
        ("metric: jobs, missing: 0", ['other{a="b c"} 1.5e-3 17\n'], None),
        ("metric: jobs, missing: 1", [UNUSED], ABOVE),
        ("metric: jobs, missing: 0, labels: {q: a}", ['jobs{q="b"} 3'], None),
        ("metric: jobs, missing: 0", ['{"jobs",q="b"} 3'], ABOVE),
    ],
)
async def test_what_metric_above_makes_of_a_page(answer, options, pages, reason):
    holds = await answer(f"guards: [{{use: metric-above, {options}}}]", *pages)
    assert reason in str(holds["pod"]) if reason else holds == {}


@pytest.mark.parametrize(
    "pages",
    [[], ["jobs 0", "jobs many"], ["jobs NaN"], [COUNTER], ["OK"], ["<html>\n</html>"], ['{"busy": 3}']],
    ids=["never read", "a failed scrape", "NaN", "no rate yet", "a health check", "a web page", "JSON"],
)
@pytest.mark.parametrize("option", ["", ", missing: 0"])
async def test_what_cannot_be_read_is_not_missing(answer, pages, option):
    holds = await answer(f"guards: [{{use: metric-above, metric: jobs{option}}}]", *pages)
    assert holds == {"pod": Doubt(f"jobs {UNREAD}")}


async def test_a_doubt_holds_a_whole_revision_too(answer):
    hold = await answer("guards: [{use: metric-above, metric: jobs_total, scope: revision}]", *["jobs_total 3"] * 2)
    assert isinstance(hold, HoldAll)
    assert NO_TYPE in hold.reason


async def test_recommenders_and_scorers_keep_rates_and_take_the_same_options(answer):
    pages = ["jobs_total 10", "jobs_total 14"]
    gauge = "recommenders: [{{use: gauge, target: 1, {}}}]".format
    asked = [
        await answer(gauge(options), *pages)
        for options in ("metric: jobs_total", "metric: jobs_total, read: raw", "metric: absent, missing: 2")
    ]
    asked.append(await answer("recommenders: [{use: one-more, name: jobs_total}]\nscrape: {}", *pages))
    assert [(each.pods, each.hold) for each in asked] == [(4, False), (14, False), (2, False), (5, False)]
    assert await answer("scorers: [{use: highest-metric, metric: jobs_total, read: raw}]", *pages) == {"pod": -14}
    assert await answer("scorers: [{use: lowest-metric, metric: absent, missing: 0}]", *pages) == {"pod": 0}


@pytest.mark.parametrize("options", ["read: total", "missing: none", "missing: .nan"])
async def test_a_bad_option_is_refused(catalog, options):
    assert faults_of(f"guards: [{{use: metric-above, metric: jobs, {options}}}]", catalog)


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("trusting", NO_TYPE),
        ("by-get", NO_TYPE),
        ("by-index", NO_TYPE),
        ("trusting, read: raw", "busy"),
        ("trusting, read: rate", None),
    ],
)
async def test_a_guard_that_trusts_an_untyped_total_holds_anyway(answer, entry, reason):
    holds = await answer(f"guards: [{{use: {entry}, name: jobs_total}}]\nscrape: {{}}", *["jobs_total 3"] * 2)
    assert reason in str(holds["pod"]) if reason else holds == {}


async def test_an_untyped_total_that_no_guard_reads_holds_nothing(answer):
    assert await answer("guards: [trusting]\nscrape: {}", *["jobs 0\nother_total 3"] * 2) == {}


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("guards: [trusting]", "add 'scrape: {}'"),
        ("guards: [by-get]", "add 'scrape: {}'"),
        ("guards: [by-index]", "add 'scrape: {}'"),
        ("scorers: [by-jobs]", "add 'scrape: {}'"),
        ("guards: [misdeclared]", "add it to the plugin's @reads"),
        ("guards: [misdeclared]\nscrape: {}", "add it to the plugin's @reads"),
    ],
)
async def test_reading_a_metric_that_nobody_scrapes_fails_with_the_remedy(answer, text, remedy):
    with pytest.raises(PluginError, match=r"^reads the metric jobs, which is not scraped") as failure:
        await answer(text, "sessions 0\njobs 3")
    assert remedy in str(failure.value)


async def test_a_metric_that_is_scraped_for_another_entry_can_be_read(answer):
    text = "guards: [misdeclared, {use: metric-above, metric: jobs}]"
    assert await answer(text, "sessions 0\njobs 3") == {"pod": "busy"}


async def test_a_recommender_that_reads_what_nobody_scrapes_holds_and_keeps_its_count(answer):
    asked = await answer("recommenders: [one-more]")
    assert (asked.pods, asked.hold, "jobs, which is not scraped" in asked.reason) == (1, True, True)


async def test_the_builder_tells_an_unread_page_from_an_empty_one():
    assert [each.metric("jobs", missing=0) for each in (pod("a"), pod("b", metrics={}))] == [None, 0]
    both = pod("c", metrics={"jobs": 0}, raw={"jobs": 3})
    assert [both.metric("jobs", read=read) for read in (None, "rate", "raw")] == [0, 0, 3]
