"""HorizontalPodAutoscalers, as far as needed to name one that scales the same Deployment as podtide."""

from dataclasses import dataclass

from autoscaler.kube.pods import controller_of
from autoscaler.kube.resources import Json, Key, Resource, key_of

HORIZONTAL_POD_AUTOSCALERS = Resource("autoscaling/v2", "horizontalpodautoscalers")


@dataclass(frozen=True, slots=True)
class HorizontalAutoscaler:
    name: str
    deployment: Key
    # The kind and name of the owner that would recreate this autoscaler, such as KEDA's ScaledObject.
    owner: str | None


def parse_horizontal_autoscaler(manifest: Json) -> HorizontalAutoscaler | None:
    """None unless the autoscaler scales a Deployment."""
    key, target, owner = key_of(manifest), manifest["spec"]["scaleTargetRef"], controller_of(manifest)
    if target["kind"] != "Deployment" or target.get("apiVersion", "").rpartition("/")[0] not in ("apps", ""):
        return None
    owned_by = f"{owner['kind']} {owner['name']}"[:300] if owner else None
    return HorizontalAutoscaler(key.name, Key(key.namespace, target["name"][:253]), owned_by)
