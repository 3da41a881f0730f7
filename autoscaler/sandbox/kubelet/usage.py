"""The metrics.k8s.io API, from the pods' real processes. The API server passes requests on, as to metrics-server."""

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from aiohttp import web

from autoscaler.kube.client import Api
from autoscaler.kube.resources import ENDPOINTS, POD_METRICS, SERVICES, Json, Key
from autoscaler.runtime.clock import timestamp
from autoscaler.sandbox.addresses import KUBELET_PORT, NODE_IP
from autoscaler.sandbox.kubelet.container import Container
from autoscaler.sandbox.kubelet.machine import with_retries
from autoscaler.sandbox.kubelet.pod import Pod

VERSION = POD_METRICS.api_version
SHORTEST_WINDOW_S = 1.0


class Usage:
    def __init__(self, pods: Mapping[Key, Pod], nodes: Iterable[str]) -> None:
        self._pods, self._nodes = pods, nodes
        # When each container was last sampled, its CPU seconds then, and its rate.
        self._samples: WeakKeyDictionary[Container, tuple[float, float, float]] = WeakKeyDictionary()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(f"/apis/{VERSION}", _discovery),
            web.get(f"/apis/{VERSION}/nodes", self._of_nodes),
            web.get(f"/apis/{VERSION}/pods", self._of_pods),
            web.get(f"/apis/{VERSION}/namespaces/{{namespace}}/pods", self._of_pods),
        ]

    async def _of_pods(self, request: web.Request) -> web.Response:
        totals, namespace, items = _by_process_group(), request.match_info.get("namespace"), []
        for key, pod in self._pods.items():
            if namespace in (None, key.namespace) and (used := self._measure(pod, totals)):
                containers = [{"name": name, "usage": _as_quantities([each])} for name, each in used.items()]
                items.append({"metadata": key._asdict(), "containers": containers})
        return _listing("PodMetrics", items)

    async def _of_nodes(self, _: web.Request) -> web.Response:
        totals = _by_process_group()
        used: dict[str, list[tuple[float, float]]] = {node: [] for node in self._nodes}
        for pod in self._pods.values():
            used[pod.node] += self._measure(pod, totals).values()
        items = [{"metadata": {"name": node}, "usage": _as_quantities(each)} for node, each in used.items()]
        return _listing("NodeMetrics", items)

    def _measure(self, pod: Pod, totals: Mapping[int, list[float]]) -> dict[str, tuple[float, float]]:
        """As with metrics-server, a container has no figures until it has been sampled twice."""
        now, used = time.monotonic(), {}
        for container in pod.containers:
            if container.pid in totals:
                cpu_s, memory = totals[container.pid]
                at, before_s, rate = self._samples.setdefault(container, (now, cpu_s, -1))
                if now - at >= SHORTEST_WINDOW_S:
                    rate = max(cpu_s - before_s, 0) / (now - at)
                    self._samples[container] = now, cpu_s, rate
                if rate >= 0:
                    used[container.name] = rate, memory
        return used


async def register(api: Api) -> None:
    group, version = VERSION.split("/")
    # With aggregator routing the API server needs an endpoint, and refuses an ExternalName.
    metadata, ports = {"name": "metrics"}, [{"port": KUBELET_PORT}]
    service = {"metadata": metadata, "spec": {"ports": ports}}
    endpoints = {"metadata": metadata, "subsets": [{"addresses": [{"ip": NODE_IP}], "ports": ports}]}
    spec = {
        "group": group,
        "version": version,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "insecureSkipTLSVerify": True,
        "service": {"namespace": "kube-system", "name": "metrics", "port": KUBELET_PORT},
    }
    await with_retries(lambda: api.create(SERVICES.path("kube-system"), service))
    await with_retries(lambda: api.create(ENDPOINTS.path("kube-system"), endpoints))
    api_service = {"metadata": {"name": f"{version}.{group}"}, "spec": spec}
    await with_retries(lambda: api.create("/apis/apiregistration.k8s.io/v1/apiservices", api_service))


async def _discovery(_: web.Request) -> web.Response:
    resources = [
        {"name": name, "singularName": "", "kind": kind, "namespaced": name == "pods", "verbs": ["list"]}
        for name, kind in (("nodes", "NodeMetrics"), ("pods", "PodMetrics"))
    ]
    listing = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": VERSION, "resources": resources}
    return web.json_response(listing)


def _listing(kind: str, items: Iterable[Json]) -> web.Response:
    stamped = [{**item, "timestamp": timestamp(), "window": "1s"} for item in items]
    return web.json_response({"kind": f"{kind}List", "apiVersion": VERSION, "metadata": {}, "items": stamped})


def _by_process_group() -> dict[int, list[float]]:
    """Each group's CPU seconds and resident bytes. Each container is one group."""
    totals: dict[int, list[float]] = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            total = totals.setdefault(int(fields[2]), [0, 0])
            total[0] += sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
            total[1] += int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    return totals


def _as_quantities(used: list[tuple[float, float]]) -> Json:
    return {
        "cpu": f"{sum(cpu for cpu, _ in used) * 1e9:.0f}n",
        "memory": f"{sum(memory for _, memory in used) / 1024:.0f}Ki",
    }
