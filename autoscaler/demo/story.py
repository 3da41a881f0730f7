"""What the demo does, and what it checks at each step."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

import aiohttp

from autoscaler.demo.manifests import workload
from autoscaler.demo.scene import Scene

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
# An idle pod goes after the window and the grace period; the working one must outlast that twice over.
HOLD_S = 2 * (WINDOW_S + GRACE_S)
STAY_AT_ZERO_S = 2
PATIENCE_S = 45
POLL_S = 0.05


class CheckFailed(Exception):
    pass


@dataclass
class Step:
    title: str
    # Returns what it saw, or raises CheckFailed.
    act: Callable[[], Awaitable[str]]
    state: Literal["waiting", "running", "passed", "failed"] = "waiting"
    detail: str = ""


class Story:
    def __init__(self, scene: Scene, policy: str = POLICY) -> None:
        self.scene = scene
        self.worker: str | None = None
        self._policy = policy
        self.steps = [
            Step("Zero pods", self._start_at_zero),
            Step("A held request wakes one", self._wake),
            Step("A burst scales out", self._burst),
            Step("The lowest activity goes first", self._fall),
            Step("A working pod stays", self._hold),
            Step("Back to zero", self._release),
            Step("No request failed", self._count),
        ]

    async def play(self, finished: Callable[[Step], object] = lambda step: None) -> bool:
        """Run the steps until one fails. Return whether all passed."""
        for step in self.steps:
            self._step, step.state = step, "running"
            try:
                step.detail, step.state = await step.act(), "passed"
            except CheckFailed as failure:
                step.detail, step.state = str(failure), "failed"
            except (aiohttp.ClientError, TimeoutError) as error:
                step.detail, step.state = f"a pod did not answer: {error!r}", "failed"
            finished(step)
            if step.state == "failed":
                return False
        return True

    async def _start_at_zero(self) -> str:
        scene = self.scene
        annotations = {
            "autoscaling.knative.dev/window": f"{WINDOW_S}s",
            "autoscaling.knative.dev/max-scale": str(MOST_PODS),
            "autoscaling.knative.dev/target-utilization-percentage": "100",
            "podtide.dev/policy": self._policy,
        }
        objects = workload(
            scene.app.name,
            scene.app.namespace,
            annotations=annotations,
            container_concurrency=REQUESTS_PER_POD,
            env={"START_DELAY_S": str(START_DELAY_S)},
        )
        await asyncio.to_thread(scene.sandbox.apply, *objects)
        await self._until(lambda: scene.is_inactive and scene.is_routed, "the Service to be routed")
        await asyncio.sleep(STAY_AT_ZERO_S)
        _check(not scene.cast, "a pod started before any request")
        return "the Service is routed, and nothing runs"

    async def _wake(self) -> str:
        self._step.detail = "one request waits in the activator"
        sent_at = time.monotonic()
        pod = await self.scene.request()
        waited_s = time.monotonic() - sent_at
        _check(pod is not None, f"the request failed: {self.scene.failures}")
        await self._until(lambda: pod in self.scene.pods, "the pod that answered to be listed")
        _check(len(self.scene.cast) == 1, f"one request started {len(self.scene.cast)} pods")
        return f"held {waited_s:.1f} s; the app takes {START_DELAY_S} s to start"

    async def _burst(self) -> str:
        scene, clients = self.scene, MOST_PODS * REQUESTS_PER_POD
        began = time.monotonic()
        scene.set_load(clients)

        def serving() -> int:
            return sum(scene.cast[pod].ready and pod in scene.replies for pod in scene.pods)

        await self._until(lambda: serving() == MOST_PODS, f"{MOST_PODS} pods to serve {clients} clients")
        return f"{clients} clients, {MOST_PODS} pods serving after {time.monotonic() - began:.1f} s"

    async def _fall(self) -> str:
        scene = self.scene
        # Left alone, Kubernetes favours old pods. So the oldest get the lowest levels, and the newest works.
        *others, self.worker = ranked = scene.pods
        for level, pod in enumerate(others, start=1):
            await scene.instruct(pod, activity=level)
        await scene.instruct(self.worker, background=3600)
        gone: list[str] = []
        for keep in (4, 2):
            # Half a pod short of full, so that the count is the same whichever way the average leans.
            scene.set_load(keep * REQUESTS_PER_POD - REQUESTS_PER_POD // 2)
            await self._until_at_most(keep)
            went = [pod for pod in ranked if pod not in scene.pods]
            _check(
                went == ranked[: len(ranked) - keep] and len(scene.pods) == keep,
                f"activity {self._levels(went)} went, and {self._levels(scene.pods)} stayed",
            )
            gone.append(self._levels(went[-2:]))
        return f"{' went, then '.join(gone)}; {self._levels(scene.pods)} stayed"

    async def _hold(self) -> str:
        scene = self.scene
        scene.set_load(0)
        await self._until(lambda: not scene.in_flight, "the last replies")
        await self._until_at_most(1)
        while True:
            idle_s = time.monotonic() - scene.last_reply_at
            _check(self.worker in scene.pods, f"it was removed {idle_s:.0f} s after the last request")
            _check(len(scene.pods) == 1, "another pod started with no requests")
            if idle_s >= HOLD_S:
                return f"no requests for {HOLD_S} s; the window is {WINDOW_S} s"
            self._step.detail = f"no requests for {idle_s:.0f} s, and still working"
            await asyncio.sleep(POLL_S)

    async def _release(self) -> str:
        await self.scene.instruct(str(self.worker), background=0)
        ended_at = time.monotonic()
        await self._until(lambda: self.scene.is_empty and self.scene.is_inactive, "the last pod to go")
        return f"gone {time.monotonic() - ended_at:.1f} s after its work ended"

    async def _count(self) -> str:
        failures, answered = self.scene.failures, self.scene.replies.total()
        if failures:
            raise CheckFailed(f"{len(failures)} of {answered + len(failures)} failed, first: {failures[0]}")
        return f"all {answered:,} were answered"

    async def _until_at_most(self, pods: int) -> None:
        await self._until(lambda: len(self.scene.pods) <= pods, f"the count to fall to {pods}")

    async def _until(self, happened: Callable[[], bool], what: str) -> None:
        self._step.detail = f"waiting for {what}"
        deadline = time.monotonic() + PATIENCE_S
        while not happened():
            _check(time.monotonic() < deadline, f"waited {PATIENCE_S} s for {what}; pods: {len(self.scene.pods)}")
            await asyncio.sleep(POLL_S)

    def _levels(self, pods: list[str]) -> str:
        return ", ".join(f"{self.scene.activity.get(pod, 0):g}" for pod in pods) or "none"


def _check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise CheckFailed(otherwise)
