"""A real Redis in the sandbox, and what the worker examples' manifests say."""

import asyncio
from contextlib import asynccontextmanager

import yaml
from redis.asyncio import Redis

from autoscaler.kube import resources
from autoscaler.sandbox.demo.job_queue import add_source
from tests.cli.run import ROOT
from tests.integration.rig import App, until
from tests.signals.servers import redis_program

REDIS_PORT = 6379


def example_template(name):
    return yaml.safe_load((ROOT / f"examples/{name}/service.yaml").read_text())["spec"]["template"]


def example_policy(name):
    return example_template(name)["metadata"]["annotations"]["podtide.dev/policy"]


@asynccontextmanager
async def redis_in(rig):
    """Gives the HOST:PORT that pods reach it at, and a client. `worker_manifests` makes it the policy's source."""
    program = await asyncio.to_thread(redis_program)
    deployment, _ = rig.manifests("redis", replicas=1)
    deployment["spec"]["template"]["spec"]["containers"][0] |= {
        # Protected mode would refuse the other pods. The sandbox's network is closed to everyone else.
        "command": [str(program), "--save", "", "--protected-mode", "no"],
        "readinessProbe": {"tcpSocket": {"port": REDIS_PORT}},
    }
    await rig.api.create(resources.DEPLOYMENTS.path(rig.namespace), deployment)
    server = App(rig, "redis")
    (name,) = await until(lambda: server.ready)
    ip = server.pods[name].ip
    await add_source(
        rig.api, f"jobs-{rig.namespace}", {"kind": "redis", "url": f"redis://{ip}", "namespaces": [rig.namespace]}
    )
    async with Redis(host="127.0.0.1", port=rig.sandbox.forward(ip, REDIS_PORT), decode_responses=True) as client:
        yield f"{ip}:{REDIS_PORT}", client


def worker_manifests(rig, pods, policy, container, volumes=(), name="worker"):
    """With a grace period so short that a job whose pod is deleted is lost."""
    settings = {"min-scale": pods, "max-scale": pods} if pods else {"max-scale": 3}
    settings["podtide.dev/profile"] = "worker"
    policy = policy.replace("jobs-redis", f"jobs-{rig.namespace}")
    deployment, autoscaler = rig.manifests(name, settings, policy=policy, replicas=pods)
    spec = deployment["spec"]["template"]["spec"]
    spec |= {"terminationGracePeriodSeconds": 1, "volumes": list(volumes)}
    spec["containers"][0] |= {"readinessProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 2}, **container}
    return deployment, autoscaler


def variables(values):
    return [{"name": name, "value": str(value)} for name, value in values.items()]


async def ask(app, pod, port, method, path):
    """The body of a 200, or None."""
    url = f"http://127.0.0.1:{app.rig.sandbox.forward(app.pods[pod].ip, port)}{path}"
    async with app.rig.web.request(method, url) as reply:
        return await reply.text() if reply.ok else None


async def reports(app, pod, line):
    async with asyncio.timeout(30):
        while line not in (await ask(app, pod, 8081, "GET", "/metrics") or "").splitlines():
            await asyncio.sleep(0.1)
