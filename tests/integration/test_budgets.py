"""Budgets and latency objectives on the real control plane, with the manual's LLM recipe."""

import yaml

from autoscaler.kube import resources
from autoscaler.kube.cache import Cache
from autoscaler.kube.pods import parse_pod
from tests.cli.run import ROOT
from tests.integration.budgets import budget, name_under_another_controller
from tests.integration.rig import open_rig, until


async def test_two_namespaces_under_two_controllers_share_a_budget(rig):
    async with budget(rig, 3) as name, open_rig(rig.sandbox) as other:
        chat = await rig.deploy("chat", {"target": 1}, policy=f"budget: {{name: {name}, priority: 10}}")
        batch_name = await until(lambda: name_under_another_controller(other, chat))
        batch = await other.deploy(batch_name, {"target": 1}, policy=f"budget: {name}")
        # Terminating pods count too. One watch covers both namespaces, so it sees changes in their true order.
        pods, most = set(), []

        def count(old, new):
            pod = new or old
            if pod.key.namespace in (rig.namespace, other.namespace):
                (pods.add if new and new.phase not in ("Succeeded", "Failed") else pods.discard)(pod.uid)
                most.append(len(pods))

        everywhere = Cache(rig.api, resources.PODS, parse_pod)
        everywhere.listen(count)
        rig.start(everywhere.run())
        await batch.load(6)
        await until(lambda: len(batch.ready) == 3)
        await chat.load(2)
        await until(lambda: (len(chat.ready), len(batch.pods)) == (2, 1))
        await until(lambda: f"{chat.key} has the rest" in batch.says("WithinBudget"))
        assert f"{name}: 3 of 3 pods in use" in (await other.command("explain", batch.name)).stdout
        await chat.load(0)
        await until(lambda: len(batch.ready) == 3, 90)
        await batch.load(0)
        assert max(most) == 3
        assert chat.failures == batch.failures == []


async def test_the_llm_recipe_adds_pods_for_the_time_to_first_token(rig):
    template = yaml.safe_load((ROOT / "examples/llm/service.yaml").read_text())["spec"]["template"]
    settings = template["metadata"]["annotations"]
    async with budget(rig, 4) as name:
        settings["podtide.dev/policy"] = settings["podtide.dev/policy"].replace("gpus", name)
        deployment, autoscaler = rig.manifests(
            "chat", settings, container_concurrency=template["spec"]["containerConcurrency"]
        )
        (container,) = deployment["spec"]["template"]["spec"]["containers"]
        container["command"][-1] = str(ROOT / "examples/llm/stand_in.py")
        app = await rig.create(deployment, autoscaler)
        await app.reachable()
        # One pod has room for all of them by its concurrency, so only its histogram can call for more.
        await app.load(6)
        await until(lambda: len(app.ready) >= 2, 90)
        explained = (await rig.command("explain", "chat")).stdout
        assert "p95 of vllm:time_to_first_token_seconds" in " ".join(explained.split())
        await app.load(0)
        assert app.failures == []
