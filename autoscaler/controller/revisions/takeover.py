"""Takes up the revisions of the shards that this controller gains, and lets go of those that it loses."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress

from autoscaler import clock
from autoscaler.controller.cluster import Cluster
from autoscaler.controller.link.activators import Activators
from autoscaler.controller.link.server import Link
from autoscaler.controller.publishing.publisher import Publisher
from autoscaler.controller.revisions.registry import Registry
from autoscaler.controller.scaling.marks import is_marked
from autoscaler.controller.scaling.scaler import Scaler
from autoscaler.controller.work import PUBLISHING_WORKERS, Work
from autoscaler.kube.client import ApiError
from autoscaler.wire.placement import shard_of

# A handover waits this long for what has been learned to be written.
SAVE_S = 0.4


class Takeover:
    def __init__(
        self,
        cluster: Cluster,
        registry: Registry,
        activators: Activators,
        link: Link,
        scaler: Scaler,
        publisher: Publisher,
        work: Work,
    ) -> None:
        self._cluster, self._registry, self._activators, self._link = cluster, registry, activators, link
        self._scaler, self._publisher, self._work = scaler, publisher, work

    def shards_gained(self, epochs: Mapping[int, int]) -> None:
        cluster = self._cluster
        # A claim replaces the shard's cordons, so half-finished scale-downs are found first.
        for deployment in {pod.deployment for pod in cluster.pods.all() if is_marked(pod)}:
            for autoscaler in cluster.autoscalers.group(deployment):
                if shard_of(autoscaler.key) in epochs and (
                    found := self._registry.refresh(autoscaler.key, clock.now())
                ):
                    self._scaler.announce_cordons(found[0])
        self._link.claim(epochs)
        for autoscaler in cluster.autoscalers.all():
            if shard_of(autoscaler.key) in epochs:
                self._work.touch(autoscaler.key, urgent=bool(cluster.pods.group(autoscaler.deployment)))
        # Those of revisions that have left the class, and are still to be handed over.
        for service in cluster.services.all():
            if shard_of(service.owner_key) in epochs:
                self._work.touch(service.owner_key)
        for key in self._activators.waited_for():
            self._work.touch(key, urgent=True)

    def shards_lost(self, shards: Collection[int]) -> None:
        self._link.disclaim(shards)
        for revision in [each for each in self._registry.all() if shard_of(each.key) in shards]:
            self._registry.forget(revision)

    async def save(self, shards: Collection[int]) -> None:
        revisions = [each for each in self._registry.advised | self._registry.with_pods if shard_of(each.key) in shards]

        async def save_some() -> None:
            while revisions:
                revision = revisions.pop()
                try:
                    await self._publisher.save(revision)
                    await asyncio.sleep(0)
                except ApiError:
                    # Most likely a conflict with a write that the cache has yet to show.
                    revisions.append(revision)
                    await asyncio.sleep(SAVE_S / 20)

        with suppress(TimeoutError):
            async with asyncio.timeout(SAVE_S):
                await asyncio.gather(*(save_some() for _ in range(PUBLISHING_WORKERS)))
