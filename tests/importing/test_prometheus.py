"""`podtide import`, against a real Prometheus."""

import json

import numpy as np
import pytest

from autoscaler.tools.traces.reader import read_trace
from tests.cli.run import podtide
from tests.importing import fleet
from tests.importing.backfill import prometheus_with
from tests.importing.fleet import END, MINUTES, OUTAGE, START, UNSCRAPED, UPGRADE

pytestmark = pytest.mark.xdist_group("import")
# The step in which scraping resumes holds what was counted meanwhile.
LOST = range(OUTAGE.start, OUTAGE.stop + 1)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    # So few samples at once that some pages have to be halved.
    with prometheus_with(tmp_path_factory.mktemp("prometheus"), fleet.series(), "--query.max-samples=5000") as url:
        yield url


@pytest.fixture(scope="module")
def imported(url, tmp_path_factory):
    path = tmp_path_factory.mktemp("import") / "fleet.csv.gz"
    done = podtide("import", url, "-A", "--for", "9d", "--until", END, "-o", path)
    assert done.returncode == 0, done.stderr
    trace = read_trace(path, 9)
    assert (trace.origin, trace.span_s) == (START, END - START)
    return path, {each.name: each for each in trace.services}, done.stderr


def by_minute(service):
    return np.bincount((service.times // 60).astype(int), service.counts, MINUTES)


def expected(*rates):
    counts = np.zeros(MINUTES)
    for first, end, rate in rates:
        counts[first:end] += rate
    counts[LOST] = 0
    return counts


def run(url, tmp_path, *words):
    done = podtide("import", url, "--until", END, "-o", tmp_path / "trace.csv", *words)
    assert done.returncode == 0, done.stderr
    return {each.name: each for each in read_trace(tmp_path / "trace.csv", 9).services}, done.stderr


def test_each_request_counts_once_across_revisions_pages_and_an_upgrade(imported):
    truth = expected((0, 3000, 10), (2000, UPGRADE, 5), (2500, UPGRADE, 1), (UPGRADE - 2, MINUTES, 6))
    assert by_minute(imported[1]["shop/web"]).tolist() == truth.tolist()


def test_durations_are_the_apps_own_in_seconds(imported):
    web = imported[1]["shop/web"]
    assert set(web.durations[(web.counts > 0) & (web.times < 60 * (UPGRADE - 2))]) == {0.2}
    assert set(web.durations[web.times >= 60 * UPGRADE]) == {0.5}


def test_what_a_new_pod_counted_before_its_first_scrape_is_kept(imported):
    minutes = [minute for minute in range(30, MINUTES, 240) if minute not in OUTAGE]
    assert by_minute(imported[1]["shop/cron"]).tolist() == np.bincount(minutes, minlength=MINUTES).tolist()


def test_names_come_from_target_info_even_when_an_address_is_used_again(imported):
    assert (imported[1]["shop/first"].requests, imported[1]["shop/second"].requests) == (400, 228)


def test_a_restart_and_a_namesake_in_another_namespace(imported):
    assert by_minute(imported[1]["other/web"]).tolist() == expected((10, 90, 7)).tolist()


def test_an_activator_stands_in_only_where_no_pod_was_scraped(imported):
    assert imported[1]["shop/unscraped"].requests == 10
    assert "known only from an activator: 10." in imported[2]


def test_gaps_are_reported_and_copies_count_once(imported):
    _, services, said = imported
    truth = expected((0, UNSCRAPED.start, 2), (UNSCRAPED.stop + 1, MINUTES, 2))
    assert by_minute(services["shop/api"]).tolist() == truth.tolist()
    assert services["other/web"].gaps == ((60 * OUTAGE.start, 60 * OUTAGE.stop),)
    assert "Gap of 2h from 2025-02-13T11:20:00Z: Prometheus has no samples." in said
    assert "Gap of 31m from 2025-02-14T20:40:00Z: shop/api was not scraped." in said


def test_a_gap_costs_no_cold_start_and_no_pod_time_in_replay(imported):
    words = ("--function=shop/api", "--policy=kpa", "--warm-up=1h", "--spread=even", "--json")
    (figures,) = json.loads(podtide("replay", imported[0], *words).stdout)
    assert figures["cold_starts"] == 0
    assert figures["pod_seconds"] == pytest.approx(60 * (MINUTES - 60 - len(OUTAGE) - len(UNSCRAPED)), abs=400)


def test_one_namespace_a_longer_step_and_a_range_that_begins_before_the_data(url, tmp_path):
    services, said = run(url, tmp_path, "-n", "other", "--for=10d", "--step=5m")
    assert [(each.name, each.requests, each.interval_s) for each in services.values()] == [("other/web", 560, 300)]
    assert "no data for the first 24h10m" in said
    assert "No pod has request metrics in the last" in said


def test_the_users_own_queries(url, tmp_path):
    query = "sum by (app) (rate(http_requests_total[2m]))"
    services, _ = run(f"{url}/graph", tmp_path, "--for=1d", "--query", query, "--duration-query", "vector(0.25)")
    ((name, own),) = services.items()
    assert (name, own.requests, set(own.durations)) == ("'=own", 120 * 1440, {0.25})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-n", "nowhere"], "none of Knative's request metrics for the namespace nowhere"),
        (["--query", "sum(http_requests_total)"], "gives a counter"),
        (["--query", "rate(nothing[1m])"], "gives nothing"),
        (["--query", "rate(x[1m]"], "refused a query"),
        (["--for", "7"], "with its unit"),
        (["--for", "300d", "--step", "1s"], "a longer --step"),
        (["-n", 'a"}'], "a namespace has only"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_no_file(url, tmp_path, words, message):
    done = podtide("import", url, "--until", END, "--for=1h", "-o", tmp_path / "trace.csv", *words, COLUMNS="200")
    assert (done.returncode > 0, message in done.stderr, "Traceback" in done.stderr) == (True, True, False), done.stderr
    assert not list(tmp_path.iterdir())


def test_with_no_up_series_silence_is_a_gap_unless_the_user_knows_better(tmp_path):
    lives = [range(first, first + 10) for first in (MINUTES - 100, MINUTES - 10)]
    series = [fleet.counter("revision_request_count", fleet.old_labels("a", str(each)), each, 3) for each in lives]
    with prometheus_with(tmp_path, series) as url:
        services, said = run(url, tmp_path, "--for=100m")
        assert (services["shop/a"].requests, services["shop/a"].gaps) == (60, ((600, 5400),))
        assert "--up-query 'vector(1)'" in said
        (tmp_path / "trace.csv").unlink()
        assert run(url, tmp_path, "--for=100m", "--up-query=vector(1)")[0]["shop/a"].gaps == ()
