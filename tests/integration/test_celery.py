"""The Celery recipe, with real Celery and Redis, under podtide."""

import asyncio
import signal

from celery import Celery

from autoscaler.kube.removals import Draining
from tests.cli.run import ROOT
from tests.integration.queues import (
    ask,
    example_policy,
    example_template,
    redis_in,
    reports,
    variables,
    worker_manifests,
)
from tests.integration.rig import throughout, until


class Jobs:
    def __init__(self, rig, redis):
        self._redis, self.sent, self.started, self.finished = redis, [], [], []
        self._celery = Celery(broker="redis://{host}:{port}".format(**redis.get_connection_kwargs()))
        self.follower = rig.start(self._follow())

    async def _follow(self):
        while True:
            if popped := await self._redis.blpop(["started", "finished"], 1):
                getattr(self, popped[0]).append(popped[1])

    async def send(self, *jobs, **options):
        for job in jobs:
            self.sent.append(job)
            await asyncio.to_thread(self._celery.send_task, "gated", [job], **options)

    async def finish(self, *jobs):
        for job in jobs:
            await self._redis.rpush(f"gate-{job}", 1)
        await until(lambda: set(jobs) <= set(self.finished))

    def on(self, pod):
        return [job for job, where in map(str.split, self.started) if where == pod]


async def deploy(rig, address, pods):
    spec = example_template("celery")["spec"]
    (example,) = spec["containers"]
    settings = {
        "CELERY_BROKER_URL": f"redis://{address}/0",
        "PYTHONPATH": f"{ROOT}/examples/celery:{ROOT}/tests/integration",
    }
    container = {
        "command": ["celery", "--app", "gated_tasks", "worker", "--concurrency", "1", "--without-mingle"],
        "env": variables({each["name"]: each["value"] for each in example["env"]} | settings),
        "volumeMounts": example["volumeMounts"],
    }
    app = await rig.create(*worker_manifests(rig, pods, example_policy("celery"), container, spec["volumes"]))
    await until(lambda: len(app.ready) == pods, 90)
    return app


def is_told(app, pod):
    return (app.rig.volumes_of(app.pods[pod]) / "drain/stopped").exists()


async def told(app):
    """The pod that podtide has told to stop, once no fetch of its is under way."""
    (pod,) = await until(lambda: [name for name, pod in app.pods.items() if Draining.KEY in pod.annotations])
    await until(lambda: is_told(app, pod))
    async with asyncio.timeout(30):
        while await ask(app, pod, 8081, "PUT", "/drain") is None:
            pass
    return pod


async def test_a_busy_worker_is_told_and_then_resumed_or_removed(rig):
    async with redis_in(rig) as (address, redis):
        app, jobs = await deploy(rig, address, 2), Jobs(rig, redis)
        # Each worker runs one job and prefetches another.
        await jobs.send("a", "b", "c", "d")
        for pod in app.ready:
            await reports(app, pod, "jobs 2")
        await jobs.send("e")

        await app.scale_to(1)
        pod = await told(app)
        await until(lambda: jobs.on(pod))
        await jobs.finish(*jobs.on(pod))
        await until(lambda: len(jobs.on(pod)) == 2)
        # The worker has room for the job that waits, and leaves it.
        await reports(app, pod, "jobs 1")
        await throughout(lambda: len(app.pods) == 2, 2)
        assert await redis.llen("celery") == 1

        await app.scale_to(2)
        await until(lambda: Draining.KEY not in app.pods[pod].annotations)
        await reports(app, pod, "jobs 2")
        assert await redis.llen("celery") == 0

        await jobs.send("f")
        await app.scale_to(1)
        pod = await told(app)
        before = len(jobs.on(pod))
        await jobs.finish(jobs.on(pod)[-1])
        await until(lambda: len(jobs.on(pod)) == before + 1)
        await jobs.finish(jobs.on(pod)[-1])
        await until(lambda: pod not in app.pods)
        assert await redis.llen("celery") == 1

        await jobs.finish(*(job for job in jobs.sent if job not in jobs.finished))
        assert sorted(each.split()[0] for each in jobs.started) == sorted(jobs.finished) == jobs.sent
        jobs.follower.cancel()


async def test_a_stopped_worker_stays_so_after_a_restart_and_counts_jobs_that_are_not_due(rig):
    async with redis_in(rig) as (address, redis):
        app, jobs = await deploy(rig, address, 1), Jobs(rig, redis)
        (pod,) = app.ready
        # The queue is empty, so a fetch is under way.
        async with asyncio.timeout(30):
            while await ask(app, pod, 8081, "PUT", "/drain") is None:
                pass
        await jobs.send("a")

        first = app.pods[pod].app_instance
        rig.sandbox.signal_pod(rig.namespace, pod, signal.SIGKILL)
        await until(lambda: app.ready and app.pods[pod].app_instance not in ("", first), 90)
        await reports(app, pod, "queue_length 1")
        await throughout(lambda: not jobs.started, 2)

        await ask(app, pod, 8081, "DELETE", "/drain")
        await jobs.finish("a")
        await reports(app, pod, "jobs 0")
        await jobs.send("later", countdown=600)
        await reports(app, pod, "jobs 1")
        assert jobs.on(pod) == ["a"]
        jobs.follower.cancel()
