"""What is done to the contestants, to all at the same moment. Each kind repeats by itself, so the kinds overlap."""

import asyncio
import random
import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from time import time

from autoscaler.controller.sharding.leases import MEMBER, SHARD
from autoscaler.kube import resources
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.pods import PodRecord
from autoscaler.policy.settings.keys import POLICY_KEY
from autoscaler.wire.placement import shard_of
from benchmarks.jobs.clusters import POLICY, Cluster
from benchmarks.jobs.contestant import MOST_PODS, Contestant, Span

KUBECTL_RETRY_S = 5
LONGEST_S = 150
TYPOS = (("guards", "gaurds"), ("metric-above", "metric-abve"), ("port:", "prot:"), ("}]", "]"))


async def until(condition: Callable[[], object]) -> None:
    while not condition():
        await asyncio.sleep(0.1)


@asynccontextmanager
async def cordoned(api: Api, node: str) -> AsyncIterator[None]:
    try:
        await api.patch(resources.NODES.path(name=node), {"spec": {"unschedulable": True}})
        yield
    finally:
        await api.patch(resources.NODES.path(name=node), {"spec": {"unschedulable": None}})


async def evict(contestant: Contestant, pod: PodRecord) -> None:
    """Try as `kubectl drain` does."""
    history = contestant.histories[pod.key.name]
    history.first_eviction = min(history.first_eviction, time())
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.key.name}}
    while True:
        tried_at = time()
        try:
            await contestant.api.create(resources.PODS.path(*pod.key, "eviction"), eviction)
        except ApiError as error:
            if error.status == 404:
                return
            if error.status != 429:
                raise
            await asyncio.sleep(KUBECTL_RETRY_S)
        else:
            if tried_at < history.deleted:
                history.evicted = time()
            return


class Disturbances:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self._cluster, self._seed, self._contestants = cluster, seed, cluster.contestants
        self._over = asyncio.Event()
        self._rollouts = 0
        self.done: Counter[str] = Counter()
        self.stuck: Counter[str] = Counter()
        # From each kill until both controllers are back.
        self.outages: list[Span] = []
        # Each with the longest pause before the next of its kind.
        self.kinds = {
            "Scale-downs": (self._scale_down, 20),
            "Node drains": (self._drain_node, 30),
            "Rollouts": (self._roll_out, 50),
            "Policy typos": (self._mistype, 50),
            "Controller kills": (self._kill_controller, 60),
        }

    async def run(self, seconds: float) -> None:
        """None begins after this time, and those under way are completed."""
        asyncio.get_running_loop().call_later(seconds, self._over.set)
        async with asyncio.TaskGroup() as group:
            for kind, (disturb, pause_s) in self.kinds.items():
                group.create_task(self._repeat(kind, disturb, min(pause_s, seconds / 2)))

    async def _repeat(self, kind: str, disturb: Callable[[random.Random], Awaitable[None]], pause_s: float) -> None:
        chance = random.Random(f"{self._seed} {kind}")
        while await self._pause(chance.uniform(pause_s / 5, pause_s)):
            began = time()
            try:
                await asyncio.wait_for(disturb(chance), LONGEST_S)
                self.done[kind] += 1
            except TimeoutError:
                self.stuck[kind] += 1
            print(f"{kind}: {self.done[kind]} done, the last in {time() - began:.0f} s", file=sys.stderr)

    async def _pause(self, seconds: float) -> bool:
        """Whether there is time left."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._over.wait(), seconds)
        return not self._over.is_set()

    async def _scale_down(self, chance: random.Random) -> None:
        """Some are called off while their pods still work, which then have to be resumed."""
        pods, seconds = chance.randint(3, MOST_PODS - 2), chance.uniform(5, 30)
        await asyncio.gather(*(each.scale_to(pods) for each in self._contestants))
        await asyncio.sleep(seconds)
        await asyncio.gather(*(each.scale_to(MOST_PODS) for each in self._contestants))

    async def _drain_node(self, chance: random.Random) -> None:
        """Only the contestants' pods are evicted."""
        node = chance.choice(sorted({pod.node for pod in self._contestants[0].active if pod.node}))
        async with cordoned(self._cluster.api, node):
            pods = [(each, pod) for each in self._contestants for pod in each.active if pod.node == node]
            await asyncio.gather(*(evict(*each) for each in pods))

    async def _roll_out(self, _: random.Random) -> None:
        before = [each.manifest["spec"]["template"] for each in self._contestants]
        self._rollouts += 1
        await self._cluster.change_template(self._rollouts)
        for each, template in zip(self._contestants, before, strict=True):
            await until(lambda c=each, old=template: c.manifest["spec"]["template"] != old and c.is_rolled_out)

    async def _mistype(self, chance: random.Random) -> None:
        ours, mistyped, seconds = self._contestants[0], POLICY.replace(*chance.choice(TYPOS), 1), chance.uniform(5, 20)
        try:
            await self._set_policy(mistyped)
            await until(lambda: not ours.has_valid_settings)
            await self._pause(seconds)
        finally:
            await self._set_policy(POLICY)
        await until(lambda: ours.has_valid_settings)

    async def _set_policy(self, policy: str) -> None:
        """The stock class ignores it, but gets it too, in case Knative rolls a Revision whose annotations change."""
        for each in self._contestants:
            for resource in dict.fromkeys((each.edited, resources.POD_AUTOSCALERS)):
                await each.annotate({POLICY_KEY: policy}, resource)

    async def _kill_controller(self, _: random.Random) -> None:
        """The one that holds the revision, whose loss matters most."""
        await until(self._both_controllers_work)
        lease_name = f"shard-{shard_of(self._contestants[0].autoscaler)}"
        holder = self._holders(SHARD)[lease_name]
        self.outages.append(outage := Span(time()))
        self._cluster.kill_controller(holder.rpartition(".")[0])
        await until(lambda: holder not in self._holders(SHARD).values() and self._both_controllers_work())
        outage.end = time()

    def _holders(self, kind: str) -> dict[str, str]:
        return {lease.key.name: lease.holder for lease in self._cluster.leases.all() if lease.kind == kind}

    def _both_controllers_work(self) -> bool:
        holders = set(self._holders(SHARD).values())
        return len(holders) == 2 and holders <= set(self._holders(MEMBER).values())
