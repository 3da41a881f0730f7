"""Gives revisions' EndpointSlices back to Kubernetes' mirroring of Endpoints.

A controller that writes only Endpoints would leave podtide's own slices stale. While one holds a Lease, the others
write none, and each gives back those of every revision, in its shards or not: it may soon be the last that can.
"""

import asyncio
import logging
from collections.abc import Callable

from autoscaler.controller.cluster import Cluster, owner_reference
from autoscaler.controller.queue import WorkQueue
from autoscaler.controller.sharding.leases import MEMBER, WRITES_SLICES, Lease
from autoscaler.controller.work import PUBLISHING_WORKERS
from autoscaler.kube.cache import Cache
from autoscaler.kube.client import Api
from autoscaler.kube.endpoint_slices import MANAGED_BY_LABEL, MIRRORING_CONTROLLER, SKIP_MIRROR_LABEL, EndpointSlice
from autoscaler.kube.owned import Owned
from autoscaler.kube.resources import ENDPOINT_SLICES, ENDPOINTS, Json, Key
from autoscaler.runtime import clock

log = logging.getLogger(__name__)

# How long a controller that is stopping goes on giving back. Its pod's grace period is 30 s.
FINISH_S = 20.0
POLL_S = 0.1


class Mirroring:
    def __init__(self, api: Api, cluster: Cluster, leases: Cache[Lease], on_change: Callable[[], None]) -> None:
        """`on_change` is called when `is_needed` changes."""
        self._api, self._cluster, self._leases, self._on_change = api, cluster, leases, on_change
        self._queue = WorkQueue()
        # Whether some controller cannot write EndpointSlices.
        self.is_needed = False
        leases.listen(self._lease_changed)
        cluster.endpoints.listen(self._written)
        cluster.slices.listen(self._written)

    async def run(self) -> None:
        await self._queue.run(self._give_back_if_needed, PUBLISHING_WORKERS)

    async def finish(self) -> None:
        """Wait for what has still to be given back, before this controller stops."""
        deadline = clock.now() + FINISH_S
        while self.is_needed and (left := self._unmirrored()):
            if clock.now() >= deadline:
                log.error(
                    "%d Services still have podtide's EndpointSlices; see 'Rolling back' in the manual", len(left)
                )
                return
            await asyncio.sleep(POLL_S)

    def is_off_for(self, key: Key) -> bool:
        """Whether there is anything to give back."""
        endpoints = self._cluster.endpoints.get(key)
        return bool(endpoints and SKIP_MIRROR_LABEL in endpoints.labels) or bool(self._cluster.own_slices(key))

    async def give_back(self, key: Key) -> None:
        """A slice is relabelled and not deleted, since a new mirror can take many seconds to come."""
        endpoints = self._cluster.endpoints.get(key)
        # First, since Kubernetes deletes any mirror of Endpoints that have this label.
        if endpoints and SKIP_MIRROR_LABEL in endpoints.labels:
            metadata: Json = {"resourceVersion": endpoints.version, "labels": {SKIP_MIRROR_LABEL: None}}
            self._cluster.endpoints.accept(await self._api.patch(ENDPOINTS.path(*key), {"metadata": metadata}))
        for each in self._cluster.own_slices(key):
            metadata = {"resourceVersion": each.version, "labels": {MANAGED_BY_LABEL: MIRRORING_CONTROLLER}}
            if endpoints:
                # Blocking their deletion would take another right, on the Endpoints' finalizers.
                owner = owner_reference(ENDPOINTS, "Endpoints", key.name, endpoints.uid) | {"blockOwnerDeletion": False}
                metadata["ownerReferences"] = [owner]
            self._cluster.slices.accept(await self._api.patch(ENDPOINT_SLICES.path(*each.key), {"metadata": metadata}))

    async def _give_back_if_needed(self, key: Key) -> None:
        if self.is_needed:
            await self.give_back(key)

    def _unmirrored(self) -> set[Key]:
        keys = {each.key for each in self._cluster.endpoints.all() if SKIP_MIRROR_LABEL in each.labels}
        return keys | {each.service for each in self._cluster.slices.all() if each.is_ours}

    def _lease_changed(self, old: Lease | None, new: Lease | None) -> None:
        older = [
            each.holder for each in self._leases.all() if each.kind == MEMBER and WRITES_SLICES not in each.features
        ]
        if bool(older) == self.is_needed:
            return
        self.is_needed = bool(older)
        if older:
            log.info("leaving EndpointSlices to Kubernetes' mirroring while the controller %s runs", older[0])
            for key in self._unmirrored():
                self._queue.add(key)
        else:
            log.info("writing EndpointSlices, since every controller now can")
        self._on_change()

    def _written(self, old: object, new: Owned | None) -> None:
        """By a write that was under way, or by a controller that has yet to see the Lease."""
        if self.is_needed and new:
            self._queue.add(new.service if isinstance(new, EndpointSlice) else new.key)
