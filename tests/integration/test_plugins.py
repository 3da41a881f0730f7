"""Plugins from a ConfigMap, in the running controller."""

import asyncio
import subprocess
from pathlib import Path

import yaml

from autoscaler.kube.resources import CONFIG_MAPS
from autoscaler.sandbox.handle import client_environment
from tests.integration.rig import SYSTEM, throughout, until
from tests.integration.test_nodes import spread
from tests.plugins.tutorial import block, write_files

TROUBLED = (Path(__file__).parents[1] / "plugins/troubled.py").read_text()
SPOT_FIRST = """
from podtide import reads, scorer

@scorer
@reads("nodes")
def spot_first(fleet):
    return [pod.node.labels["topology.kubernetes.io/zone"] != "zone-b" for pod in fleet.pods]
"""


async def install(rig, files):
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "podtide-plugins"}, "data": files}
    await rig.api.apply(CONFIG_MAPS.path(SYSTEM, "podtide-plugins"), manifest)


async def using(rig, name, policy, pods):
    """An app whose policy is in force."""
    app = await rig.running(pods, name, policy=policy)
    await until(lambda: not app.condition("SettingsValid"))
    return app


async def test_the_tutorials_plugin_holds_a_pod(rig, tmp_path):
    write_files(tmp_path)
    subprocess.run(
        ["bash", "-ec", block("sh", "configmap")], cwd=tmp_path, env=client_environment(rig.sandbox.folder), check=True
    )
    (policy,) = yaml.safe_load(block("yaml", "still-working")).values()
    app = await using(rig, "app", policy, 3)
    worker = app.ready[1]
    await app.instruct(worker, background=600)
    await app.annotate({"min-scale": 0})
    await until(lambda: app.ready == [worker] and "still-working: it is working" in app.says("ScaleDownAllowed"))
    await app.instruct(worker, background=0)
    await until(lambda: app.replicas == 0)


async def test_a_plugin_ranks_by_node_and_a_hold_outranks_it(rig):
    await install(rig, {"spot.py": SPOT_FIRST})
    app = await spread(rig, "guards: [{use: metric-above, metric: activity}]\nscorers: [spot-first]", 6)
    await until(lambda: app.status.get("actualScale") == 6 and not app.condition("SettingsValid"))
    busy, *idle = (name for name, pod in app.pods.items() if pod.node == "node-b")
    await app.instruct(busy, background=600)
    left = app.pods.keys() - idle
    assert idle
    await app.scale_to(len(left))
    await until(lambda: len(app.pods) == len(left))
    assert app.pods.keys() == left


async def test_a_failing_plugin_holds_its_own_revision_only(rig):
    await install(rig, {"troubled.py": TROUBLED})

    async def fails(name, policy, failure):
        app = await using(rig, name, policy, 2)
        await app.annotate({"min-scale": 1})
        await until(lambda: any(failure in event["message"] for event in app.events("PluginFailed")))
        await throughout(lambda: app.replicas == 2, 9)
        await app.annotate({"min-scale": 3})
        await until(lambda: len(app.ready) == 3)
        await app.annotate({"min-scale": 1, "podtide.dev/policy": "guards: [moody-guard]"})
        await until(lambda: app.replicas == 1 and not app.condition("PluginsHealthy"))

    async def works():
        app = await using(rig, "well", "recommenders: [window, moody]\nguards: [moody-guard]", 2)
        await app.annotate({"min-scale": 0})
        await until(lambda: app.replicas == 0)
        assert await app.call()

    await asyncio.gather(
        fails("loop", "guards: [{use: moody-guard, how: loop}]", "moody-guard did not answer within 2s"),
        fails("exit", "recommenders: [window, {use: moody, how: exit}]", "moody ended its process"),
        fails("raise", "recommenders: [window, {use: moody, how: raise}]", "moody raised KeyError"),
        works(),
    )


async def test_a_policy_does_not_lose_its_guard_to_a_file_that_is_broken(rig):
    await install(rig, {"late.py": "import nowhere"})
    try:
        app = await rig.running(2, policy="guards: [late]")
        await until(lambda: "late.py did not load" in app.says("PluginsHealthy"))
        await app.scale_to(1)
        await throughout(lambda: app.replicas == 2, 4)
    finally:
        await install(rig, {"late.py": "from podtide import guard\n@guard\ndef late(fleet): ..."})
    await until(lambda: app.replicas == 1 and not app.condition("SettingsValid"))
