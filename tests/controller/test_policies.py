"""Plugins in the running controller: asking why, naming guards, and policy edits."""

import json
import re
import shutil

import pytest

from autoscaler.controller import driver
from autoscaler.controller.scraping.prometheus import MOST_SERIES
from autoscaler.policy.plugins.catalog import built_in_plugins, plugins_in
from tests.controller import sample_plugins
from tests.controller.rig import throughout, until

COUNTING = "recommenders: [window, counting-recommender]\nguards: [counting-guard]\nscorers: [counting-scorer]"


@pytest.fixture
def in_process(monkeypatch):
    catalog = built_in_plugins() | {plugin.name: plugin for plugin in plugins_in(sample_plugins, "tests")}
    monkeypatch.setattr("autoscaler.policy.plugins.loader.built_in_plugins", lambda: catalog)


@pytest.fixture
def in_a_worker(rig):
    shutil.copy(sample_plugins.__file__, rig.plugin_folder)


@pytest.mark.parametrize("where", ["in_process", "in_a_worker"])
async def test_asking_why_advances_no_plugin_and_causes_no_step(rig, where, request, monkeypatch):
    def calls():
        counting = (each for each in app.revision.plugins.instances if each.entry.plugin.name.startswith("counting"))
        return [json.loads(each.dump_state() or '{"calls": 0}')["calls"] for each in counting]

    def decide(*args, original=driver.decide):
        steps.append(args)
        return original(*args)

    request.getfixturevalue(where)
    steps = []
    monkeypatch.setattr(driver, "decide", decide)
    app = await rig.running(2, policy=COUNTING)
    # The guard and the scorer get their states during a scale-down, which is then called off.
    app.annotate({"min-scale": 1})
    await until(lambda: all(calls()))
    app.annotate({"min-scale": 2})
    await until(lambda: app.note("reason") == "2 pods: min-scale allows no fewer")
    await throughout(lambda: not app.cordoned, 10)
    # The recommender is called at each tick, so the questions are put between two of them.
    last = calls()
    await until(lambda: calls() != last)
    await throughout(lambda: not app.cordoned, 0.1)
    before, steps[:] = calls(), []

    for _ in range(3):
        answer = await app.ask("ask-why")
        assert answer["recommenders"][1]["reason"] == f"call {before[0]}"
        assert answer["pods"][0]["hold"] == f"counting-guard: call {before[1] + 1}"
        assert answer["pods"][0]["scores"] == {"counting-scorer": before[2] + 1}
    app.annotate({"podtide.dev/ask-why": None})
    await until(lambda: not app.note("ask-why"))
    assert (calls(), steps) == (before, [])


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("reason", ["a job runs; another waits", "it is busy; jobs: 3", "it is busy"])
async def test_the_stored_reason_names_a_guard_whatever_the_guard_says(rig, reason):
    app = rig.app(pods=1, policy=f"guards: [{{use: busy, reason: '{reason}'}}]")
    app.pin("app-0")
    await rig.start()
    await until(lambda: "held" in app.note("reason"))
    assert app.note("reason").endswith("; 1 more held by busy; do-not-remove")
    assert app.condition("ScaleDownAllowed")["message"].startswith(f"app-0 (busy: {reason}; do-not-remove: ")


@pytest.mark.usefixtures("in_process")
async def test_a_failing_plugin_is_named_and_forbids_a_lower_count_unless_it_is_a_shadow(rig):
    app = rig.app(pods=1, policy="guards: [broken]")
    shadowed = rig.app("shadowed", pods=1, policy="guards: [{use: broken, shadow: true}]")
    await rig.start()
    await until(lambda: shadowed.replicas == 0)
    assert not shadowed.events("PluginFailed")
    await until(lambda: app.state("PluginsHealthy") == ("False", "PluginFailed"))
    await throughout(lambda: app.replicas == 1, 20)
    (event,) = app.events("PluginFailed")
    assert re.fullmatch(r"broken raised RuntimeError at sample_plugins.py, line \d+: no answer", event)
    assert app.note("reason").endswith("; more stay while a plugin is failing")


@pytest.mark.usefixtures("in_process")
async def test_asking_why_tells_of_a_guard_that_fails(rig):
    app = await rig.running(1, policy="guards: [broken]")
    answer = await app.ask("ask-why")
    assert "raised RuntimeError" in json.dumps([answer["pods"], app.status["conditions"]])


@pytest.mark.parametrize("during_a_scrape", [False, True])
async def test_a_reading_from_before_a_policy_edit_is_not_used_for_a_metric_that_it_left_out(rig, during_a_scrape):
    gauge = "recommenders: [{use: gauge, metric: %s, target: 1}]"
    app = await rig.running(1, policy=gauge % "old")
    app.serve_metrics("old 1\nnew 2\n")
    reading = app.revision.pods.by_uid["uid-app-0"].reading
    await until(lambda: "old" in reading.metrics)
    await until(lambda: reading.under_way == during_a_scrape)
    app.annotate({"podtide.dev/policy": gauge % "new"})
    await until(lambda: app.replicas == 2, 5)
    assert not app.events("MetricMissing")


async def test_a_counter_that_a_policy_edit_begins_to_keep_does_not_count_its_whole_total(rig):
    gauge = "recommenders: [{use: gauge, metric: %s, target: 1}]"
    app = await rig.running(1, policy=gauge % "old")
    app.serve_metrics("old 1\n# TYPE jobs_total counter\njobs_total 1000\n")
    await throughout(lambda: app.replicas == 1, 3)
    app.annotate({"podtide.dev/policy": gauge % "jobs_total"})
    await throughout(lambda: app.replicas == 1, 10)
    assert (await app.ask("ask-why"))["pods"][0]["metrics"] == {"jobs_total": 0}


async def test_a_shadow_entrys_oversized_series_does_not_fail_the_scrape(rig):
    gauge = "{use: gauge, metric: %s, target: 1, shadow: %s}"
    app = rig.app(pods=1, policy=f"recommenders: [{gauge % ('jobs', 'false')}, {gauge % ('wide', 'true')}]")
    app.serve_metrics("jobs 2\n" + "".join(f'wide{{n="{n}"}} 1\n' for n in range(MOST_SERIES + 1)))
    await rig.start()
    await until(lambda: app.replicas == 2, 5)
    assert not app.condition("MetricsReadable")
