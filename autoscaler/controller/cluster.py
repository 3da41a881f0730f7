"""The controller's view of the cluster: one shared cache for each kind."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from autoscaler.controller.annotated_pods import AnnotatedPods
from autoscaler.kube import resources
from autoscaler.kube.cache import Cache
from autoscaler.kube.client import Api
from autoscaler.kube.containers import NO_LAYOUT, PortLayout, app_container, port_layout
from autoscaler.kube.disruption_budgets import parse_disruption_budget
from autoscaler.kube.endpoint_slices import EndpointSlice, parse_endpoint_slice
from autoscaler.kube.field_managers import count_manager
from autoscaler.kube.owned import OWNED_LABEL, Owned
from autoscaler.kube.pod_cache import PodCache
from autoscaler.kube.pod_requests import Requests, pod_requests
from autoscaler.kube.podautoscalers import SERVICE_KEY, PodAutoscaler, parse_pod_autoscaler
from autoscaler.kube.pods import PodRecord, memory_of
from autoscaler.kube.resources import Json, Key, Resource, key_of
from autoscaler.kube.revisions import parse_revision
from autoscaler.kube.taken_services import TAKEN_BY_LABEL, parse_taken_service
from autoscaler.kube.templates import template_digest


@dataclass(frozen=True, slots=True)
class Deployment:
    key: Key
    uid: str
    version: str
    replicas: int
    # Whether its controller has seen this spec, and the pods that it then counted and found ready.
    observed: bool
    counted: int
    ready: int
    termination_grace_s: float
    # What its template gives the app's container, and why its ReplicaSet cannot create a pod.
    memory: float
    refusal: str | None
    # Pods of an earlier template remain, and its strategy is Recreate.
    rolling: bool = False
    recreates: bool = False
    # The pods that its controller counted of the current template.
    updated: int = 0
    may_surge: bool = True
    template_digest: str = ""
    paused: bool = False
    # Who, other than podtide, last wrote its count.
    count_manager: str = ""
    layout: PortLayout = NO_LAYOUT
    pod_requests: Requests = ()


@dataclass(frozen=True, slots=True)
class ConfigMap:
    key: Key
    uid: str
    version: str
    data: Mapping[str, str]
    # Knative's own carry its release there.
    version_label: str = ""


class Cluster:
    def __init__(self, api: Api, namespace: str, config_namespace: str) -> None:
        self.namespace, self.config_namespace = namespace, config_namespace
        self.autoscalers = Cache(api, resources.POD_AUTOSCALERS, _our_autoscaler, group_by=lambda pa: pa.deployment)
        # A namespace's group has those whose pods are refused.
        self.deployments = Cache(api, resources.DEPLOYMENTS, parse_deployment, group_by=_namespace_if_refused)
        self.pods = PodCache(api, self.autoscalers, namespace)
        self.annotated_pods = AnnotatedPods()
        self.pods.listen(self.annotated_pods.follow)
        self.disruption_budgets = Cache(
            api, resources.DISRUPTION_BUDGETS, parse_disruption_budget, group_by=lambda each: each.key.namespace
        )
        self.services = Cache(
            api, resources.SERVICES, parse_service, labels=OWNED_LABEL, group_by=lambda each: each.owner_key
        )
        self.endpoints = Cache(api, resources.ENDPOINTS, parse_endpoints, labels=OWNED_LABEL)
        # A mirror has its Endpoints' labels, so this has the mirrors of podtide's Endpoints too.
        self.slices = Cache(
            api, resources.ENDPOINT_SLICES, parse_endpoint_slice, labels=OWNED_LABEL, group_by=lambda each: each.service
        )
        # Users' Services that podtide has taken over, and their addresses, whoever wrote them. By PodAutoscaler.
        self.taken_services = Cache(
            api, resources.SERVICES, parse_taken_service, labels=TAKEN_BY_LABEL, group_by=lambda each: each.taken_by
        )
        self.taken_endpoints = Cache(api, resources.ENDPOINTS, parse_endpoints, labels=TAKEN_BY_LABEL)
        self.taken_slices = Cache(
            api, resources.ENDPOINT_SLICES, parse_endpoint_slice, labels=TAKEN_BY_LABEL, group_by=lambda s: s.owner_key
        )
        # Not among `caches`, since no decision waits for it.
        self.revisions = Cache(api, resources.REVISIONS, parse_revision, optional=True)
        self.config_maps = {
            name: Cache(api, resources.CONFIG_MAPS, _config_map, namespace=name)
            for name in {namespace, config_namespace}
        }

    def caches(self) -> list[Cache[Any] | PodCache]:
        kinds: list[Cache[Any]] = [self.autoscalers, self.deployments, self.services, self.endpoints]
        kinds += self.taken_services, self.taken_endpoints, self.taken_slices
        return [*kinds, self.pods, self.slices, self.disruption_budgets, *self.config_maps.values()]

    def home_of(self, config_map: str) -> str:
        """The one namespace in which podtide reads it."""
        return self.namespace if config_map.startswith("podtide-") else self.config_namespace

    def own_slices(self, service: Key) -> list[EndpointSlice]:
        return [each for each in self.slices.group(service) if each.is_ours]

    def routed_ips(self, autoscaler: Key) -> set[str]:
        """Every address that some ingress may send this revision's requests to, whichever kind it reads."""
        endpoints = self.endpoints.get(autoscaler)
        slices = [each.ips for each in self.slices.group(autoscaler) if each.is_ours or each.is_mirror]
        for each in self.taken_slices.group(autoscaler):
            service, names = (
                self.taken_services.get(each.service),
                (port.get("name", "") for port in each.content["ports"]),
            )
            # The Service's other ports, such as one for metrics, always lead to the pods.
            if not (service and service.record and set(service.record.ports).isdisjoint(names)):
                slices.append(each.ips)
        return (endpoints.ips if endpoints else set()).union(*slices)

    def service_to_take(self, autoscaler: PodAutoscaler) -> Key | None:
        """What `podtide.dev/service` names, unless that is the Service which podtide made for the PodAutoscaler."""
        name = autoscaler.annotations.get(SERVICE_KEY)
        if name is None or autoscaler.from_knative or not autoscaler.asks_for_podtide:
            return None
        service = Key(autoscaler.key.namespace, name.strip())
        return None if service == autoscaler.key and self.services.get(service) else service

    def autoscaler_of(self, deployment: Key) -> PodAutoscaler | None:
        """Of several that name one Deployment, the oldest scales it."""
        return min(self.autoscalers.group(deployment), key=lambda each: (each.created_at, each.key), default=None)

    def is_scaled(self, deployment: Key) -> bool:
        return bool(self.deployments.get(deployment) and self.autoscalers.group(deployment))

    def is_scaled_for_another(self, pod: PodRecord, autoscaler: Key) -> bool:
        owner = self.autoscaler_of(pod.deployment)
        return owner is not None and owner.key != autoscaler


def parse_deployment(manifest: Json) -> Deployment:
    meta, spec, status = manifest["metadata"], manifest["spec"], manifest.get("status", {})
    # The pod that is named differs with each try.
    refusal = next(
        (
            re.sub(r'^pods "[^"]*" is ', "", each.get("message", "refused"))
            for each in status.get("conditions", ())
            if (each["type"], each["status"]) == ("ReplicaFailure", "True") and each.get("reason") != "FailedDelete"
        ),
        None,
    )
    updated, strategy = status.get("updatedReplicas", 0), spec.get("strategy", {})
    recreates = strategy.get("type") == "Recreate"
    return Deployment(
        key=key_of(manifest),
        uid=meta["uid"],
        version=meta["resourceVersion"],
        replicas=spec.get("replicas", 1),
        observed=status.get("observedGeneration") == meta["generation"],
        counted=status.get("replicas", 0),
        ready=status.get("readyReplicas", 0),
        termination_grace_s=spec["template"]["spec"].get("terminationGracePeriodSeconds", 30),
        memory=memory_of(app_container(spec["template"]), {}).wanted,
        refusal=refusal,
        # A paused Deployment makes no ReplicaSet for its new template.
        rolling=updated < status.get("replicas", 0) and bool(updated or refusal or not spec.get("paused")),
        recreates=recreates,
        updated=updated,
        may_surge=not recreates and strategy.get("rollingUpdate", {}).get("maxSurge") not in (0, "0%"),
        template_digest=template_digest(manifest),
        paused=bool(spec.get("paused")),
        count_manager=count_manager(manifest),
        layout=port_layout(spec["template"], app_container(spec["template"])),
        pod_requests=pod_requests(spec["template"]["spec"]),
    )


def parse_service(manifest: Json) -> Owned:
    return Owned.of(manifest, {"spec": {name: manifest["spec"].get(name) for name in ("ports", "selector")}})


def parse_endpoints(manifest: Json) -> Owned:
    return Owned.of(manifest, {"subsets": manifest.get("subsets", [])})


def owner_reference(resource: Resource, kind: str, name: str, uid: str) -> Json:
    return {
        "apiVersion": resource.api_version,
        "kind": kind,
        "name": name,
        "uid": uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }


def _namespace_if_refused(deployment: Deployment) -> str | None:
    return deployment.key.namespace if deployment.refusal else None


def _our_autoscaler(manifest: Json) -> PodAutoscaler | None:
    autoscaler = parse_pod_autoscaler(manifest)
    return autoscaler if autoscaler.is_ours else None


def _config_map(manifest: Json) -> ConfigMap:
    meta = manifest["metadata"]
    version = meta.get("labels", {}).get("app.kubernetes.io/version", "")
    return ConfigMap(key_of(manifest), meta["uid"], meta["resourceVersion"], manifest.get("data", {}), version)
