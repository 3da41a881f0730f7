"""Metrics as real pods and the real API server give them."""

import asyncio

from autoscaler.sandbox.demo.job_queue import add_source
from tests.integration.rig import throughout, until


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


async def test_the_controller_may_ask_for_external_metrics(rig):
    await add_source(rig.api, rig.namespace, {"kind": "external-metrics", "namespaces": [rig.namespace]})
    app = await rig.deploy(policy=f"signals: {{lag: {{source: {rig.namespace}, metric: lag}}}}")
    # The sandbox has no adapter. Without the right to ask, the answer would be a 403.
    await until(lambda: "answered 404" in app.says("SignalsReadable"))
