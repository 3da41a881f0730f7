"""Counts that come from metrics, timetables, waiting requests and forecasts."""

import asyncio
import time

import pytest
import yaml

from autoscaler.policy.plugins.instance import PluginSet
from autoscaler.runtime import clock
from tests.cli.run import ROOT
from tests.controller.rig import throughout, until
from tests.controller.surroundings import deploy, freeze, running, says, set_activity
from tests.controller.test_latency import served


async def request(app):
    """One short request, which waits while there is no pod."""
    if not app.pods:
        app.load, app.demand = 1, {"running": 0, "waiting": 1}
        app.rig.report(app.message())
        await until(lambda: app.pods, 2)
    app.load, app.demand = 1, {}
    app.rig.report(app.message())
    app.load = 0


async def test_a_scraped_metric_scales_out_keeps_zero_and_wakes_on_a_request(rig):
    app = await running(rig, 0, settings={"metric": "activity", "target": 20})
    await request(app)
    (pod,) = app.pods
    set_activity(app, 55, pod)
    await until(lambda: len(app.pods) == 3)
    set_activity(app, 0, pod)
    await until(lambda: app.replicas == 0)
    await request(app)
    assert app.replicas == 1


async def test_the_larger_of_two_counts_wins_and_is_named(rig):
    policy = "recommenders: [window, {use: gauge, metric: activity, target: 10}]"
    app = await running(rig, 0, settings={"target": 2}, policy=policy)
    app.load = 4
    await until(lambda: len(app.pods) == 2)
    set_activity(app, 50, app.pods[0])
    await until(lambda: any("to 5 pods; gauge: activity is 50" in message for message in app.events("ScaledUp")))
    await throughout(lambda: app.replicas == 5, 20)


@pytest.mark.parametrize(
    ("metric", "hangs", "why"),
    [
        pytest.param("no_such_metric", False, "gauge: no_such_metric cannot be read", id="absent"),
        pytest.param("activity", True, "did not answer", id="hanging"),
    ],
)
async def test_a_missing_metric_is_not_zero(rig, metric, hangs, why):
    app = await running(rig, 3, policy=f"recommenders: [window, {{use: gauge, metric: {metric}, target: 10}}]")
    if hangs:
        freeze(app, app.pods[0])
    await until(lambda: why in says(app, "MetricsReadable"))
    app.annotate({"min-scale": 0})
    await throughout(lambda: app.replicas == 3, 30)
    app.annotate({"min-scale": 4})
    await until(lambda: app.replicas == 4)


async def test_a_schedule_wakes_from_zero_and_load_may_exceed_it(rig):
    def schedule(start, end):
        entry = f"{{use: schedule, start: '{start}', end: '{end}', pods: 2}}"
        app.annotate({"podtide.dev/policy": f"recommenders: [window, {entry}]"})

    before, after = (time.strftime("%H:%M", time.gmtime(clock.now() + offset)) for offset in (-3600, 3600))
    app = await running(rig, 0, container_concurrency=1)
    schedule(before, after)
    await until(lambda: len(app.pods) == 2)
    app.load = 4
    await until(lambda: app.replicas > 2)
    app.load = 0
    schedule(after, before)
    await until(lambda: app.replicas == 0)


async def test_a_backlog_raises_the_count_before_any_pod_is_ready(rig):
    settings = {"window": "60s", "metric": "rps", "target": 1000}
    app = rig.app("app", settings, container_concurrency=1)
    stock = rig.app("stock", settings | {"podtide.dev/profile": "kpa"}, container_concurrency=1)
    await rig.start()
    for each in (app, stock):
        each.load, each.demand = 4, {"running": 0, "waiting": 4}
    await until(lambda: (app.replicas, stock.replicas) == (4, 1))
    await until(lambda: app.state("Active") == ("Unknown", "Queued"))
    await throughout(lambda: (app.replicas, stock.replicas, app.pods) == (4, 1, []), 5)


async def test_a_pod_is_warmed_before_a_timers_request_and_released_after_it(rig):
    period_s = 15
    policy = "recommenders: [window, backlog, {use: forecast, slot: 3s, cold-start-price: 10}]"
    app = await running(rig, 0, settings={"window": "8s"}, policy=policy)
    # For each request: whether a pod was there for it, and whether that pod had gone 8 s later.
    rounds = []
    for _ in range(12):
        await asyncio.sleep(period_s - (clock.now() - 1) % period_s)
        was_warm = bool(app.pods)
        await request(app)
        deadline = clock.now() + 8
        await until(lambda deadline=deadline: not app.pods or clock.now() > deadline)
        rounds.append((was_warm, not app.pods))
    assert rounds[0] == (False, False)
    assert rounds[-3:] == [(True, True)] * 3
    assert any("forecast: a request is" in message for message in app.events("Waking"))


@pytest.mark.parametrize("pods", [1, 3])
async def test_a_steadily_busy_revision_is_seldom_asked_for_a_forecast_and_still_follows_load(rig, monkeypatch, pods):
    app = await running(rig, 0, settings={"podtide.dev/profile": "predictive", "window": "60s", "target": 10})
    await request(app)
    app.load = 7 * pods - 2
    await asyncio.sleep(330)
    asked, ask = [], PluginSet.ask
    monkeypatch.setattr(PluginSet, "ask", lambda *arguments: asked.append(clock.now()) or ask(*arguments))
    await asyncio.sleep(120)
    assert 2 <= len(asked) <= 12
    app.load = 100
    await until(lambda: app.replicas > 2 * pods, 10)


async def test_the_llm_recipe_goes_back_to_zero_after_a_time_of_slow_first_tokens(rig):
    def serve_histogram(requests):
        name = "vllm:time_to_first_token_seconds"
        buckets = {"1": 0, "2.5": requests, "+Inf": requests}
        lines = [f"# TYPE {name} histogram", *(f'{name}_bucket{{le="{le}"}} {n}' for le, n in buckets.items())]
        lines += [f"{name}_sum {2 * requests}", f"{name}_count {requests}", "vllm:kv_cache_usage_perc 0", ""]
        app.serve_metrics("\n".join(lines))

    template = yaml.safe_load((ROOT / "examples/llm/service.yaml").read_text())["spec"]["template"]
    rig.configure("podtide-budgets", {"gpus": "{limit: 4, namespaces: [default]}"})
    concurrency = template["spec"]["containerConcurrency"]
    app = deploy(rig, settings=template["metadata"]["annotations"], container_concurrency=concurrency)
    await rig.start()
    app.load, app.demand = 6, served(2)
    for second in range(90):
        serve_histogram(3 * second)
        await asyncio.sleep(1)
        if len(app.pods) >= 2:
            break
    assert len(app.pods) >= 2
    serve_histogram(3 * second)
    app.load, app.demand = 0, {}
    await until(lambda: app.replicas == 0, 150)
