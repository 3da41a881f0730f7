"""A real Traefik, as a pod of the sandbox, where it has no way out."""

import asyncio

import yaml

from autoscaler.kube.resources import Key
from autoscaler.sandbox.programs import download_once
from tests.cli.run import ROOT
from tests.integration.rig import until

VERSION = "3.7.1"
PORT = 8000


def traefik_program():
    return download_once(f"traefik-{VERSION}", (f"traefik =={VERSION}",)) / "bin/traefik"


async def start_traefik(rig):
    """Run the manual's Traefik in the rig's namespace, and return its URL."""
    text = (ROOT / "examples/ingress/traefik.yaml").read_text()
    _namespace, *manifests = yaml.safe_load_all(text.replace("namespace: example", f"namespace: {rig.namespace}"))
    (container,) = manifests[-1]["spec"]["template"]["spec"]["containers"]
    container["command"] = [str(await asyncio.to_thread(traefik_program))]
    await asyncio.to_thread(rig.sandbox.apply, *manifests)
    (pod,) = await until(lambda: [pod for pod in rig.pods.group(Key(rig.namespace, "traefik")) if pod.ready], 120)
    return f"http://127.0.0.1:{rig.sandbox.forward(pod.ip, PORT)}"
