"""Counts that come from metrics and timetables."""

import asyncio
import signal
import time

from autoscaler.sandbox.demo.job_queue import add_source
from tests.integration.rig import throughout, until


async def test_a_scraped_metric_scales_out_keeps_zero_and_wakes_on_a_request(rig):
    app = await rig.deploy("app", {"metric": "activity", "target": 20})
    pod = await app.call(activity=55)
    await until(lambda: len(app.ready) == 3)
    await app.instruct(pod, activity=0)
    await until(lambda: app.replicas == 0)
    assert await app.call()


async def test_the_larger_of_two_counts_wins_and_is_named(rig):
    policy = "recommenders: [window, {use: gauge, metric: activity, target: 10}]"
    app = await rig.deploy("app", {"target": 2}, policy=policy)
    await app.load(4, ms=500)
    await until(lambda: len(app.ready) == 2)
    await app.instruct(app.ready[0], activity=50)
    await until(lambda: any("to 5 pods; gauge: activity is 50" in each["message"] for each in app.events("ScaledUp")))
    await throughout(lambda: app.replicas == 5, 3)


async def test_a_missing_metric_is_not_zero(rig):
    async def holds(name, metric, spoil, why):
        app = await rig.running(3, name, policy=f"recommenders: [window, {{use: gauge, metric: {metric}, target: 10}}]")
        spoil(app)
        await until(lambda: why in app.says("MetricsReadable"))
        await app.annotate({"min-scale": 0})
        await throughout(lambda: app.replicas == 3, 10)
        await app.annotate({"min-scale": 4})
        await until(lambda: app.replicas == 4)

    def freeze(app):
        rig.sandbox.signal_pod(rig.namespace, app.ready[0], signal.SIGSTOP)

    await asyncio.gather(
        holds("absent", "no_such_metric", lambda _: None, "gauge: no_such_metric cannot be read"),
        holds("hanging", "activity", freeze, "did not answer"),
    )


async def test_scrapes_probes_and_ignored_paths_do_not_keep_a_pod(rig):
    app = await rig.deploy(
        "app", {"podtide.dev/ignore-paths": "/metrics"}, policy="guards: [{use: metric-above, metric: activity}]"
    )
    await app.call()

    async def monitor():
        while True:
            await app.call("/metrics")
            await asyncio.sleep(0.2)

    rig.start(monitor())
    await until(lambda: app.replicas == 0)
    await throughout(lambda: app.replicas == 0, 2)
    assert any("activity" in reply for reply in app.answered_by)


async def test_a_schedule_wakes_from_zero_and_load_may_exceed_it(rig):
    start, end = (time.strftime("%H:%M", time.gmtime(time.time() + offset)) for offset in (-3600, 3600))
    app = await rig.deploy(container_concurrency=1)
    await app.annotate(
        {"podtide.dev/policy": f"recommenders: [window, {{use: schedule, start: '{start}', end: '{end}', pods: 2}}]"}
    )
    await until(lambda: len(app.ready) == 2)
    await app.load(4, ms=500)
    await until(lambda: app.replicas > 2)
    await app.load(0)
    await app.annotate(
        {"podtide.dev/policy": f"recommenders: [window, {{use: schedule, start: '{end}', end: '{start}', pods: 2}}]"}
    )
    await until(lambda: app.replicas == 0)


async def test_the_controller_may_ask_for_external_metrics(rig):
    await add_source(rig.api, rig.namespace, {"kind": "external-metrics", "namespaces": [rig.namespace]})
    app = await rig.deploy(policy=f"signals: {{lag: {{source: {rig.namespace}, metric: lag}}}}")
    # The sandbox has no adapter. Without the right to ask, the answer would be a 403.
    await until(lambda: "answered 404" in app.says("SignalsReadable"))
