"""Clients that evict pods, as `kubectl drain` does, and the controller that keeps disruption budgets current."""

import asyncio
import itertools
from contextlib import suppress

from autoscaler.kube.client import ApiError
from autoscaler.kube.resources import PODS
from tests.in_memory.api_server import Call
from tests.simulation.pods import is_ready

RETRY_S = 5
EVICTOR = "admin"


class Evictions:
    def __init__(self, run, api):
        self._run, self._api = run, api
        # The names of the pods that a client is still trying to evict.
        self.tried = set()

    def evict(self, key, tries=None):
        if key[1] not in self.tried:
            self._run.tell(key[1], "is to be evicted")
            self.tried.add(key[1])
            self._run.loop.spawn(self._keep_trying(key, itertools.count() if tries is None else range(tries)))

    async def _keep_trying(self, key, tries):
        await asyncio.sleep(self._run.chance.random() * 0.05)
        for _ in tries:
            with suppress(ApiError):
                await self._api.handle(Call.of("POST", PODS.path(*key, "eviction"), {}, user=EVICTOR))
            if not (pod := self._api.find("pods", *key)) or "deletionTimestamp" in pod["metadata"]:
                break
            await asyncio.sleep(RETRY_S)
        self.tried.remove(key[1])


class DisruptionBudget:
    """With a maxUnavailable of 1."""

    def __init__(self, run, api, revision):
        self._loop, self._api, self._revision, self._is_due = run.loop, api, revision, False
        spec = {"selector": {"matchLabels": {"app": revision.key.name}}, "maxUnavailable": 1}
        api.put("poddisruptionbudgets", {"metadata": revision.key._asdict(), "spec": spec, "status": self._status()})
        api.listen("pods", self._queue)
        api.listen("deployments", self._queue)

    def _queue(self, *_):
        if not self._is_due:
            self._is_due = True
            self._loop.after(0.01, self._sync)

    def _sync(self):
        self._is_due = False
        self._api.edit("poddisruptionbudgets", *self._revision.key, {"status": self._status()})

    def _status(self):
        healthy, desired = sum(map(is_ready, self._revision.pods())), max(self._revision.replicas - 1, 0)
        return {"currentHealthy": healthy, "desiredHealthy": desired, "disruptionsAllowed": max(healthy - desired, 0)}
