"""What the demo does, and what it checks at each scene."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

import aiohttp

from autoscaler.sandbox.demo.app import DemoApp
from autoscaler.sandbox.demo.job_queue import JOBS_PER_POD, JobQueue, open_queue
from autoscaler.sandbox.demo.manifests import workload

WINDOW_S = 6
GRACE_S = 2
CONFIG = {"scale-to-zero-grace-period": f"{GRACE_S}s"}
POLICY = """\
scrape: {port: 8080}
guards: [{use: metric-above, metric: activity, threshold: 50}]
scorers: [{use: lowest-metric, metric: activity}]
"""
REQUESTS_PER_POD = 4
MOST_PODS = 6
START_DELAY_S = 1
# An idle pod goes after the window and the grace period; the working pod must stay twice that long.
HOLD_S = 2 * (WINDOW_S + GRACE_S)
STAY_AT_ZERO_S = 2
JOBS = 2 * JOBS_PER_POD
TIMEOUT_S = 45
POLL_S = 0.05


class CheckFailed(Exception):
    pass


@dataclass
class Scene:
    title: str
    # Returns a description of the result, or raises CheckFailed.
    act: Callable[[], Awaitable[str]]
    state: Literal["waiting", "running", "passed", "failed"] = "waiting"
    detail: str = ""


class Scenario:
    def __init__(self, app: DemoApp, policy: str = POLICY) -> None:
        self.app = app
        self.worker: str | None = None
        self._policy = policy
        self.scenes = [
            Scene("Zero pods", self._start_at_zero),
            Scene("A held request wakes one", self._wake),
            Scene("A burst scales out", self._burst),
            Scene("The lowest activity goes first", self._fall),
            Scene("A working pod stays", self._hold),
            Scene("Back to zero", self._release),
            Scene("No request failed", self._count),
            Scene("A queue wakes its worker", self._queue),
        ]
        self._scene = self.scenes[0]

    async def run(self, finished: Callable[[Scene], object] = lambda scene: None) -> bool:
        """Run the scenes until one fails. Return whether all passed."""
        for scene in self.scenes:
            self._scene, scene.state = scene, "running"
            try:
                scene.detail, scene.state = await scene.act(), "passed"
            except CheckFailed as failure:
                scene.detail, scene.state = str(failure), "failed"
            except (aiohttp.ClientError, TimeoutError) as error:
                scene.detail, scene.state = f"a pod did not answer: {error!r}", "failed"
            finished(scene)
            if scene.state == "failed":
                return False
        return True

    async def _start_at_zero(self) -> str:
        app = self.app
        annotations = {
            "autoscaling.knative.dev/window": f"{WINDOW_S}s",
            "autoscaling.knative.dev/max-scale": str(MOST_PODS),
            "autoscaling.knative.dev/target-utilization-percentage": "100",
            "podtide.dev/policy": self._policy,
        }
        objects = workload(
            app.key.name,
            app.key.namespace,
            annotations=annotations,
            container_concurrency=REQUESTS_PER_POD,
            env={"START_DELAY_S": str(START_DELAY_S)},
        )
        await asyncio.to_thread(app.sandbox.apply, *objects)
        await self._until(lambda: app.is_inactive and app.is_routed, "the Service to be routed")
        await asyncio.sleep(STAY_AT_ZERO_S)
        _check(not app.pod_records, "a pod started before any request")
        return "the Service is routed, and nothing runs"

    async def _wake(self) -> str:
        self._scene.detail = "one request waits in the activator"
        sent_at = time.monotonic()
        pod = await self.app.request()
        waited_s = time.monotonic() - sent_at
        _check(pod is not None, f"the request failed: {self.app.failures}")
        await self._until(lambda: pod in self.app.pods, "the pod that answered to be listed")
        _check(len(self.app.pod_records) == 1, f"one request started {len(self.app.pod_records)} pods")
        return f"held {waited_s:.1f} s; the app takes {START_DELAY_S} s to start"

    async def _burst(self) -> str:
        app, clients = self.app, MOST_PODS * REQUESTS_PER_POD
        began = time.monotonic()
        app.set_load(clients)

        def serving() -> int:
            return sum(app.pod_records[pod].ready and pod in app.replies for pod in app.pods)

        await self._until(lambda: serving() == MOST_PODS, f"{MOST_PODS} pods to serve {clients} clients")
        return f"{clients} clients, {MOST_PODS} pods serving after {time.monotonic() - began:.1f} s"

    async def _fall(self) -> str:
        app = self.app
        # Kubernetes would remove the newest pods first. To show the difference, the oldest get the lowest activity.
        *others, self.worker = ranked = app.pods
        for level, pod in enumerate(others, start=1):
            await app.instruct(pod, activity=level)
        await app.instruct(self.worker, background=3600)
        gone: list[str] = []
        for keep in (4, 2):
            # Half a pod short of full, so that noise in the average does not change the count.
            app.set_load(keep * REQUESTS_PER_POD - REQUESTS_PER_POD // 2)
            await self._until_at_most(keep)
            went = [pod for pod in ranked if pod not in app.pods]
            _check(
                went == ranked[: len(ranked) - keep] and len(app.pods) == keep,
                f"activity {self._levels(went)} went, and {self._levels(app.pods)} stayed",
            )
            gone.append(self._levels(went[-2:]))
        return f"{' went, then '.join(gone)}; {self._levels(app.pods)} stayed"

    async def _hold(self) -> str:
        app = self.app
        app.set_load(0)
        await self._until(lambda: not app.in_flight, "the last replies")
        await self._until_at_most(1)
        while True:
            idle_s = time.monotonic() - app.last_reply_at
            _check(self.worker in app.pods, f"it was removed {idle_s:.0f} s after the last request")
            _check(len(app.pods) == 1, "another pod started with no requests")
            if idle_s >= HOLD_S:
                return f"no requests for {HOLD_S} s; the window is {WINDOW_S} s"
            self._scene.detail = f"no requests for {idle_s:.0f} s, and still working"
            await asyncio.sleep(POLL_S)

    async def _release(self) -> str:
        await self.app.instruct(str(self.worker), background=0)
        ended_at = time.monotonic()
        await self._until(lambda: self.app.is_empty and self.app.is_inactive, "the last pod to go")
        return f"gone {time.monotonic() - ended_at:.1f} s after its work ended"

    async def _count(self) -> str:
        failures, answered = self.app.failures, self.app.replies.total()
        if failures:
            raise CheckFailed(f"{len(failures)} of {answered + len(failures)} failed, first: {failures[0]}")
        return f"all {answered:,} were answered"

    async def _queue(self) -> str:
        async with open_queue(self.app) as queue:
            try:
                return await self._work_off(queue)
            except (CheckFailed, aiohttp.ClientError, TimeoutError) as error:
                # Raised here, the error would leave the block wrapped in an ExceptionGroup.
                failure = error
        raise failure

    async def _work_off(self, queue: JobQueue) -> str:
        workers = queue.workers
        await queue.start_server()
        await self._until(lambda: queue.address is not None, "the queue to start")
        await queue.deploy_workers(WINDOW_S)
        await self._until(lambda: workers.is_inactive, "the worker to be at zero")
        _check(not workers.pod_records, "a worker started before any job")
        await queue.ask(f"/add?jobs={JOBS}")
        added_at = time.monotonic()
        await self._until(lambda: bool(workers.pod_records), f"{JOBS} jobs to wake a worker")
        woke_s = time.monotonic() - added_at
        await self._until(lambda: workers.is_empty, f"the workers to finish {JOBS} jobs and go")
        done = (await queue.ask("/stats"))["done"]
        _check(done == JOBS, f"{done} of {JOBS} jobs were done")
        return f"{len(workers.pod_records)} pods in {woke_s:.1f} s, {JOBS} jobs done, back to zero"

    async def _until_at_most(self, pods: int) -> None:
        await self._until(lambda: len(self.app.pods) <= pods, f"the count to fall to {pods}")

    async def _until(self, happened: Callable[[], bool], what: str) -> None:
        self._scene.detail = f"waiting for {what}"
        deadline = time.monotonic() + TIMEOUT_S
        while not happened():
            _check(time.monotonic() < deadline, f"waited {TIMEOUT_S} s for {what}; pods: {len(self.app.pods)}")
            await asyncio.sleep(POLL_S)

    def _levels(self, pods: list[str]) -> str:
        return ", ".join(f"{self.app.activity.get(pod, 0):g}" for pod in pods) or "none"


def _check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise CheckFailed(otherwise)
