"""What a removal depends on, of a node's manifest."""

from autoscaler.kube.resources import Json

# The Cluster Autoscaler and Karpenter taint a node that they drain, and do not cordon it.
DRAIN_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


def is_ready(node: Json) -> bool:
    return any(
        (each["type"], each["status"]) == ("Ready", "True") for each in node.get("status", {}).get("conditions", ())
    )


def is_unschedulable(node: Json) -> bool:
    spec = node.get("spec", {})
    return bool(spec.get("unschedulable")) or any(taint["key"] in DRAIN_TAINTS for taint in spec.get("taints", ()))
