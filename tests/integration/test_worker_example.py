"""The example worker, with real Redis, under podtide."""

import asyncio
import time

from autoscaler.kube import resources
from autoscaler.kube.removals import Draining
from autoscaler.sandbox.demo.job_queue import add_source
from tests.cli.run import ROOT
from tests.integration.queues import ask, example_policy, redis_in, reports, variables, worker_manifests
from tests.integration.rig import SYSTEM, throughout, until

COMMAND = ["python", "-S", str(ROOT / "examples/worker/worker.py")]


async def deploy(rig, address, pods, slots):
    container = {"command": COMMAND, "env": variables({"REDIS": address, "SLOTS": slots, "PYTHONPATH": ROOT / "sdk"})}
    app = await rig.create(*worker_manifests(rig, pods, example_policy("worker"), container))
    await until(lambda: len(app.ready) == pods)
    return app


async def test_no_job_is_taken_between_the_answer_to_a_put_and_a_delete(rig):
    async with redis_in(rig) as (address, redis):
        app = await deploy(rig, address, pods=1, slots=10)
        (pod,) = app.ready
        assert await ask(app, pod, 8080, "PUT", "/drain") is None
        for taken in range(1, 4):
            assert await ask(app, pod, 8081, "PUT", "/drain") == ""
            # A fetch that was under way would take it before Redis ran the next command.
            await redis.rpush("jobs", 600)
            assert await redis.llen("jobs") == 1
            await reports(app, pod, f"podtide_jobs {taken - 1}")
            await ask(app, pod, 8081, "DELETE", "/drain")
            await reports(app, pod, f"podtide_jobs {taken}")


async def test_a_busy_worker_is_removed_once_done_though_the_queue_is_not_empty(rig):
    async with redis_in(rig) as (address, redis):
        app = await deploy(rig, address, pods=2, slots=1)
        await redis.rpush("jobs", 12, 12, 600, 600)
        for pod in app.ready:
            await reports(app, pod, "podtide_jobs 1")
        await app.scale_to(1)
        (told,) = await until(lambda: [name for name, pod in app.pods.items() if Draining.KEY in pod.annotations])
        await throughout(lambda: told in app.pods, 2)
        await until(lambda: told not in app.pods)
        async with asyncio.timeout(30):
            while await redis.llen("jobs") != 1:
                await asyncio.sleep(0.1)


async def test_a_job_wakes_it_and_outlasts_the_window_and_the_secret_rotates(rig):
    async def set_password(password):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": rig.namespace}}
        data = {"username": "scaler", "password": password}
        await rig.api.apply(resources.SECRETS.path(SYSTEM, rig.namespace), secret | {"stringData": data})

    async with redis_in(rig) as (address, redis):
        await redis.execute_command("ACL SETUSER scaler on >hunter22 ~jobs +llen")
        await set_password("hunter21")
        entry = {"kind": "redis", "url": f"redis://{address}", "secret": rig.namespace, "namespaces": [rig.namespace]}
        await add_source(rig.api, f"jobs-{rig.namespace}", entry)
        app = await deploy(rig, address, pods=0, slots=1)
        await redis.rpush("jobs", 14)
        await until(lambda: "refused the login" in app.says("SignalsReadable"))
        assert "SourceFailed" in (await rig.command("top")).stdout
        await set_password("hunter22")
        (pod,) = await until(lambda: app.ready)
        await reports(app, pod, "podtide_jobs 1")
        started_at = app.pods[pod].app_started_at
        explained = (await rig.command("explain", app.name)).stdout
        assert f"read from jobs-{rig.namespace}" in explained
        await until(lambda: not app.pods, 90)
        assert time.time() - started_at > 14
        assert "hunter2" not in f"{rig.sandbox.podtide_logs(10**6)} {app.events('SourceFailed')} {explained}"
