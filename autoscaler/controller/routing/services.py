"""The revision's Service, and its addresses: as EndpointSlices, and as Endpoints for the ingresses that read those."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from autoscaler.controller.cluster import Cluster, parse_endpoints, parse_service
from autoscaler.controller.routing.class_change import SERVICE_TYPE_LABEL, SKS_LABEL, ClassChange, is_stock
from autoscaler.controller.routing.ownership import NotOwnedError, Wanted
from autoscaler.controller.routing.slices import Slices
from autoscaler.kube.cache import Cache
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.endpoint_slices import SKIP_MIRROR_LABEL
from autoscaler.kube.owned import Owned
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.resources import ENDPOINTS, SERVICES, Json, Resource
from autoscaler.wire.ports import INTERNAL_TLS_PORT

# No answer, a cache that is a moment behind, or a busy API server: a quick retry mends these.
PASSING_FAILURES = (None, 404, 409, 429)


class Services:
    def __init__(self, api: Api, cluster: Cluster, class_change: ClassChange) -> None:
        self._api, self._cluster, self._class_change = api, cluster, class_change
        self._slices = Slices(api, cluster)

    async def route(
        self, autoscaler: PodAutoscaler, backends: Iterable[PodRecord], activator_port: int, *, tls: bool
    ) -> str | None:
        """Make the Service send requests to `backends`: activators, or the revision's own pods.

        Returns why an EndpointSlice could not be written. The Endpoints are written even then.
        """
        port: Json = {"name": "http2" if autoscaler.h2c else "http", "protocol": "TCP"}
        if autoscaler.h2c:
            port["appProtocol"] = "kubernetes.io/h2c"
        plain = {**port, "port": 81 if autoscaler.h2c else 80, "targetPort": activator_port}
        https = [{"name": "https", "protocol": "TCP", "port": INTERNAL_TLS_PORT}] if tls else []
        ports = [plain, *({**each, "port": 443, "targetPort": INTERNAL_TLS_PORT} for each in https)]
        spec = {"ports": ports, "selector": None}
        await self._ensure(autoscaler, SERVICES, self._cluster.services, parse_service, {}, {"spec": spec})

        by_port: dict[int, list[Json]] = {}
        for pod in sorted(backends, key=lambda pod: pod.ip or ""):
            own = pod.deployment == autoscaler.deployment
            address = {
                "ip": pod.ip,
                "nodeName": pod.node,
                "targetRef": {"kind": "Pod", **pod.key._asdict(), "uid": pod.uid},
            }
            by_port.setdefault(pod.serving_port(h2c=autoscaler.h2c) if own else activator_port, []).append(address)
        subsets = [
            {"addresses": addresses, "ports": [{**port, "port": number}, *https]}
            for number, addresses in by_port.items()
        ]
        return await self._write_addresses(autoscaler, subsets)

    async def _write_addresses(self, autoscaler: PodAutoscaler, subsets: list[Json]) -> str | None:
        refusal = None
        try:
            await self._slices.write(autoscaler, subsets)
        except (ApiError, NotOwnedError) as error:
            if isinstance(error, ApiError) and error.status in PASSING_FAILURES:
                raise
            refusal = str(error)
        # The label makes Kubernetes delete its mirror, so it is set only while podtide's own slice is current.
        labels = {SKIP_MIRROR_LABEL: None if refusal else "true"}
        await self._ensure(
            autoscaler, ENDPOINTS, self._cluster.endpoints, parse_endpoints, labels, {"subsets": subsets}
        )
        if refusal:
            # Whatever refused the write may refuse this too, and that has been said.
            with suppress(ApiError):
                await self._slices.yield_to_mirror(autoscaler.key)
        else:
            await self._slices.delete_mirrors(autoscaler.key)
        return refusal

    async def _ensure(
        self,
        autoscaler: PodAutoscaler,
        resource: Resource,
        cache: Cache[Owned],
        parse: Callable[[Json], Owned],
        labels: Mapping[str, str | None],
        content: Json,
    ) -> None:
        wanted = Wanted(autoscaler, resource, autoscaler.key.name, labels, content)
        found = await wanted.create_or_find(self._api, cache, parse)
        if found is None:
            return
        if is_stock(found, autoscaler):
            if resource is SERVICES:
                await self._class_change.move_in(autoscaler)
            wanted.labels |= {SKS_LABEL: None, SERVICE_TYPE_LABEL: None}
        elif not found.is_owned_by_autoscaler(autoscaler.key.name):
            raise NotOwnedError("Service" if resource is SERVICES else "Endpoints", found.key)
        await wanted.correct(self._api, cache, found)
