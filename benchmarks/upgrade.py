"""Upgrades the sandbox from an earlier commit under traffic, rolls it back, and counts the requests that fail."""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from autoscaler.sandbox.demo.manifests import autoscaler_config
from autoscaler.sandbox.demo.scenario import CONFIG
from autoscaler.sandbox.handle import MANIFESTS, Sandbox
from tests.cli.run import ROOT
from tests.integration.rig import SYSTEM, App, Rig, open_rig, until

TIMEOUT_S = 300


def check_out(commit: str, folder: Path) -> None:
    """With a kustomization that runs that commit's code, on this environment's libraries."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "x"], cwd=folder, input=archive, check=True)
    variable = {"name": "PYTHONPATH", "value": str(folder)}
    change = [{"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": variable}]
    patch = {"target": {"kind": "Deployment"}, "patch": json.dumps(change)}
    (folder / "kustomization.yaml").write_text(json.dumps({"resources": ["config/standalone"], "patches": [patch]}))


async def wake_again_and_again(app: App) -> None:
    while True:
        await until(lambda: not app.pods, TIMEOUT_S)
        await app.call()


async def replace_podtide(rig: Rig, manifests: Path, apps: list[App]) -> str:
    old, before = {pod.uid for pod in rig.system_pods.all()}, [len(app.answered_by) for app in apps]
    await asyncio.to_thread(rig.sandbox.kubectl, "apply", "-k", str(manifests))
    await until(lambda: old.isdisjoint(pod.uid for pod in rig.system_pods.all()), TIMEOUT_S)
    await until(lambda: [pod.ready for pod in rig.podtide("activator")] == [True] * 2, TIMEOUT_S)
    after = [len(app.answered_by) for app in apps]
    await until(lambda: all(len(app.answered_by) > count for app, count in zip(apps, after, strict=True)), TIMEOUT_S)
    logs = "".join(rig.sandbox.logs(SYSTEM, pod.key.name) for pod in rig.podtide("activator"))
    link = "TLS" if logs.rpartition("linked to the controller at ")[2].startswith("wss") else "plain"
    answered = ", ".join(f"{len(app.answered_by) - n} by {app.name}" for app, n in zip(apps, before, strict=True))
    return f"answered {answered}; {sum(len(app.failures) for app in apps)} failed so far; the link is {link}"


async def measure(sandbox: Sandbox, earlier: Path) -> list[str]:
    async with open_rig(sandbox) as rig:
        await until(lambda: sum(pod.ready for pod in rig.system_pods.all()) == 4, TIMEOUT_S)
        apps = [await rig.running(3, "limited", container_concurrency=1), await rig.running(1, "unlimited")]
        await apps[0].scale_to(3)
        for app in apps:
            await app.load(5, ms=50)
        apps.append(await rig.deploy("cold"))
        rig.start(wake_again_and_again(apps[-1]))
        print("Upgrade:", await replace_podtide(rig, MANIFESTS.resolve() / "standalone", apps))
        print("Rollback:", await replace_podtide(rig, earlier, apps))
        for app in apps:
            await app.load(0)
        return [f"{app.name}: {failure}" for app in apps for failure in app.failures]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.upgrade", description=__doc__)
    parser.add_argument("commit", nargs="?", default="89a1d19", help="by default, that of release 0.1.0")
    commit = parser.parse_args().commit
    # Pods have a /tmp of their own.
    with tempfile.TemporaryDirectory(dir=ROOT / ".venv") as folder, Sandbox(install=False) as sandbox:
        check_out(commit, Path(folder))
        sandbox.kubectl("apply", "-k", folder)
        sandbox.apply(autoscaler_config(CONFIG))
        failures = asyncio.run(measure(sandbox, Path(folder)))
    print(*failures[:5], sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
