"""EndpointSlices: podtide's own, and those that Kubernetes makes from Endpoints or from a selector."""

import re
from dataclasses import dataclass

from autoscaler.kube.client import Api
from autoscaler.kube.owned import Owned
from autoscaler.kube.resources import ENDPOINT_SLICES, Json, Key
from autoscaler.kube.taken_services import taken_by

SERVICE_NAME_LABEL = "kubernetes.io/service-name"
MANAGED_BY_LABEL = "endpointslice.kubernetes.io/managed-by"
# A label on Endpoints that makes Kubernetes stop mirroring them, and delete the mirrors that it has made.
SKIP_MIRROR_LABEL = "endpointslice.kubernetes.io/skip-mirror"
PODTIDE = "podtide.dev"
MIRRORING_CONTROLLER = "endpointslicemirroring-controller.k8s.io"
SELECTOR_CONTROLLER = "endpointslice-controller.k8s.io"
MOST_ENDPOINTS = 1000
_OWN_NAME = re.compile(r"(.+)-podtide-ipv[46]-[0-9]+")


def slice_name(service: str, address_type: str, number: int) -> str:
    return f"{service}-podtide-{address_type.lower()}-{number}"


@dataclass(frozen=True, slots=True)
class EndpointSlice(Owned):
    @property
    def service(self) -> Key:
        """The slice's Service, taken from the slice's name if podtide chose that name, since a label can be edited."""
        named = _OWN_NAME.fullmatch(self.key.name)
        return Key(self.key.namespace, named[1] if named else self.labels.get(SERVICE_NAME_LABEL, ""))

    @property
    def owner_key(self) -> Key:
        return taken_by(self.key, self.labels) or super(EndpointSlice, self).owner_key

    @property
    def is_ours(self) -> bool:
        """Either the label or the owner is enough, so that an edit of the other can be undone."""
        has_owner = self.is_owned_by_autoscaler(self.service.name) and _OWN_NAME.fullmatch(self.key.name)
        return self.labels.get(MANAGED_BY_LABEL) == PODTIDE or bool(has_owner and not self.is_mirror)

    @property
    def is_mirror(self) -> bool:
        return self.labels.get(MANAGED_BY_LABEL) == MIRRORING_CONTROLLER

    @property
    def is_from_selector(self) -> bool:
        return self.labels.get(MANAGED_BY_LABEL) == SELECTOR_CONTROLLER

    @property
    def has_ready(self) -> bool:
        return any(each.get("conditions", {}).get("ready", True) for each in self.content["endpoints"])

    @property
    def ips(self) -> set[str]:
        return {ip for endpoint in self.content["endpoints"] for ip in endpoint["addresses"]}


def parse_endpoint_slice(manifest: Json) -> EndpointSlice:
    lists = {name: manifest.get(name) or [] for name in ("ports", "endpoints")}
    return EndpointSlice.of(manifest, {"addressType": manifest["addressType"], **lists})


async def all_slices(api: Api, service: Key) -> list[EndpointSlice]:
    """With those that lack podtide's labels, and so are in no cache."""
    listed = api.list_all(ENDPOINT_SLICES.path(service.namespace), f"{SERVICE_NAME_LABEL}={service.name}")
    return [parse_endpoint_slice(each) async for each in listed]
