"""The revision's own EndpointSlices, and giving them back to Kubernetes' mirroring of Endpoints."""

from collections.abc import Collection, Iterable
from itertools import chain

from autoscaler.controller.cluster import Cluster, owner_reference
from autoscaler.controller.routing.ownership import NotOwnedError, Wanted
from autoscaler.kube.client import Api
from autoscaler.kube.endpoint_slices import (
    MANAGED_BY_LABEL,
    MIRRORING_CONTROLLER,
    MOST_ENDPOINTS,
    PODTIDE,
    SERVICE_NAME_LABEL,
    SKIP_MIRROR_LABEL,
    EndpointSlice,
    parse_endpoint_slice,
    slice_name,
)
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.resources import ENDPOINT_SLICES, ENDPOINTS, Json, Key

# Even for an activator that is shutting down, which is listed only when there is nothing else: ingresses read `ready`.
CONDITIONS = {"ready": True, "serving": True, "terminating": False}
# How many names are tried for a slice, where others have taken them.
NAMES_TRIED = 8


def slices_of(subsets: Iterable[Json]) -> list[Json]:
    """The content of slices that say what these subsets of Endpoints say. With no address there is an empty one."""
    slices: list[Json] = []
    for subset in subsets:
        by_type: dict[str, list[Json]] = {}
        for address in subset["addresses"]:
            endpoint = {name: value for name, value in address.items() if name != "ip"}
            endpoint |= {"addresses": [address["ip"]], "conditions": CONDITIONS}
            by_type.setdefault("IPv6" if ":" in address["ip"] else "IPv4", []).append(endpoint)
        slices += (
            {"addressType": address_type, "ports": subset["ports"], "endpoints": listed[first : first + MOST_ENDPOINTS]}
            for address_type, listed in by_type.items()
            for first in range(0, len(listed), MOST_ENDPOINTS)
        )
    return slices or [{"addressType": "IPv4", "ports": [], "endpoints": []}]


class Slices:
    def __init__(self, api: Api, cluster: Cluster) -> None:
        self._api, self._cluster, self._cache = api, cluster, cluster.slices

    async def write(self, autoscaler: PodAutoscaler, subsets: Collection[Json]) -> None:
        """Slices that are no longer needed go last, so that the Service is never without an address."""
        written: set[str] = set()
        for content in slices_of(subsets):
            written.add(await self._write_one(autoscaler, content, written))
        await self._delete([each for each in self._cluster.own_slices(autoscaler.key) if each.key.name not in written])

    async def yield_to_mirror(self, key: Key) -> None:
        """Delete the slices that cannot be kept current, once Kubernetes' mirror is there to take their place."""
        if any(each.is_mirror for each in self._cache.group(key)):
            await self._delete(self._cluster.own_slices(key))

    async def delete_mirrors(self, key: Key) -> None:
        """Kubernetes deletes only 20 mirrors a second in the whole cluster, and meanwhile they would go stale."""
        await self._delete([each for each in self._cache.group(key) if each.is_mirror])

    def has_any_to_give_back(self, key: Key) -> bool:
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
                # Blocking the Endpoints' deletion would take another right, on their finalizers.
                owner = owner_reference(ENDPOINTS, "Endpoints", key.name, endpoints.uid) | {"blockOwnerDeletion": False}
                metadata["ownerReferences"] = [owner]
            self._cache.accept(await self._api.patch(ENDPOINT_SLICES.path(*each.key), {"metadata": metadata}))

    async def _write_one(self, autoscaler: PodAutoscaler, content: Json, written: Collection[str]) -> str:
        """Returns the slice's name. An existing slice is reused, so a move between activators and pods is one write.

        A slice that was given to Kubernetes is never taken back, since Kubernetes may be about to delete it by name.
        """
        key, address_type = autoscaler.key, content["addressType"]
        labels = {SERVICE_NAME_LABEL: key.name, MANAGED_BY_LABEL: PODTIDE}
        used = [each.key.name for each in self._cluster.own_slices(key) if each.content["addressType"] == address_type]
        new = (slice_name(key.name, address_type, number) for number in range(len(written) + NAMES_TRIED))
        for name in chain(sorted(used, key=lambda name: (len(name), name)), new):
            if name in written:
                continue
            wanted = Wanted(autoscaler, ENDPOINT_SLICES, name, labels, content)
            found = await wanted.create_or_find(self._api, self._cache, parse_endpoint_slice)
            if found is None:
                return name
            if found.is_ours and found.content["addressType"] == address_type:
                await wanted.correct(self._api, self._cache, found)
                return name
        raise NotOwnedError("EndpointSlice", Key(key.namespace, name))

    async def _delete(self, slices: list[EndpointSlice]) -> None:
        for each in slices:
            await self._api.delete(ENDPOINT_SLICES.path(*each.key), {"preconditions": {"uid": each.uid}})
