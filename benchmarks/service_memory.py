"""Memory beside many pods that are not podtide's, and under greedy plugins. docs/benchmarks.md has the method."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from time import monotonic

import aiohttp
from aiohttp.test_utils import RawTestServer

from autoscaler.runtime.process import DEFAULT_MEMORY_LIMIT_BYTES
from autoscaler.wire.ports import ADMIN_PORT
from benchmarks.processes import family_bytes
from benchmarks.scale.world import RECORDED, Store, populate

PODS = 50_000
PODS_EACH = 10
GREEDY_S = 20
GREEDY = """
import time
from podtide import Recommendation, recommender

@recommender
def NAME(fleet):
    kept = b"x" * 400 * 2**20
    time.sleep(1)
    return Recommendation(0, str(len(kept)))
"""


def add_others(store: Store, pods: int) -> None:
    """Copies of a Deployment and a pod that Knative made, on 500 nodes."""
    deployment, pod = ((RECORDED / f"custom-class-{kind}.json").read_text() for kind in ("deployment", "pod"))
    recorded_name = json.loads(deployment)["metadata"]["labels"]["serving.knative.dev/revision"]
    for number in range(pods):
        name = f"other{number // PODS_EACH}"
        if number % PODS_EACH == 0:
            store.put("deployments", json.loads(deployment.replace(recorded_name, name)))
        manifest = json.loads(pod.replace(recorded_name, name))
        manifest["metadata"]["name"] += str(number)
        manifest["spec"]["nodeName"] = f"node-{number % 500}"
        store.put("pods", manifest)


async def start(stack: AsyncExitStack, command: list[str], store: Store, folder: Path) -> tuple[int, float]:
    """Return its process once it is ready, and how long that took."""
    api = await stack.enter_async_context(RawTestServer(store.handle, host="127.0.0.1"))
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "users": [{"name": "u", "user": {}}],
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{api.port}"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    env = os.environ | {"KUBECONFIG": str(folder / "kubeconfig"), "POD_NAME": "a", "POD_NAMESPACE": "podtide-system"}
    began, process = monotonic(), await asyncio.create_subprocess_exec(*command, env=env, stderr=subprocess.DEVNULL)
    stack.push_async_callback(process.wait)
    stack.callback(process.kill)
    async with aiohttp.ClientSession() as web, asyncio.timeout(120):
        while True:
            with suppress(aiohttp.ClientError):
                async with web.get(f"http://127.0.0.1:{ADMIN_PORT}/readyz", raise_for_status=True):
                    return process.pid, monotonic() - began
            await asyncio.sleep(0.1)


async def main(programs: Path, folder: Path) -> bool:
    (plugins := folder / "plugins").mkdir()
    controller = [str(programs / "podtide"), "controller", "--plugins", str(plugins)]
    peaks = []
    print(f"| MiB | No other pods | {PODS:,} | Ready in |\n|---|--:|--:|--:|")
    stores = Store(), Store()
    add_others(stores[1], PODS)
    for name, command in (("Controller", controller), ("Activator", [str(programs / "podtide-activator")])):
        for store in stores:
            async with AsyncExitStack() as stack:
                pid, taken_s = await start(stack, command, store, folder)
                peaks.append(family_bytes(pid))
        print(f"| {name} | {peaks[-2] / 2**20:.0f} | {peaks[-1] / 2**20:.0f} | {taken_s:.0f} s |")

    populate(store := Store(), 8, 0)
    for number in range(8):
        (plugins / f"greedy{number % 2}.py").write_text(GREEDY.replace("NAME", f"greedy{number % 2}"))
        autoscaler = json.loads(store.objects["podautoscalers"][f"r{number}"])
        autoscaler["metadata"]["annotations"]["podtide.dev/policy"] = f"recommenders: [greedy{number % 2}]"
        store.put("podautoscalers", autoscaler)
    async with AsyncExitStack() as stack:
        pid, _ = await start(stack, controller, store, folder)
        ends_at, peak = monotonic() + GREEDY_S, 0
        while monotonic() < ends_at:
            peak = max(peak, family_bytes(pid))
            await asyncio.sleep(0.005)
    print(f"With greedy plugins, the controller's peak is {peak / DEFAULT_MEMORY_LIMIT_BYTES:.2f} of the limit.")
    return max(*peaks, peak) < DEFAULT_MEMORY_LIMIT_BYTES


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path(sys.executable).parent, help="where podtide's programs are")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        # The services' ports are fixed, so they get a network of their own.
        inside = [sys.executable, "-m", "benchmarks.service_memory", *sys.argv[1:], "--isolated"]
        os.execvp("unshare", ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *inside])
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not asyncio.run(main(options.bin, Path(temporary))))
