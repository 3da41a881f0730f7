"""The deletion cost that steers a ReplicaSet to our victims, and its removal."""

from autoscaler.kube.pods import PodRecord
from autoscaler.kube.resources import Json

COST_KEY = "controller.kubernetes.io/pod-deletion-cost"
# Others write costs too, so theirs is put back if the pod stays.
EARLIER_COST_KEY = "podtide.dev/earlier-deletion-cost"
LOWEST_COST = str(-(2**31))


def is_marked(pod: PodRecord) -> bool:
    return pod.annotations.get(COST_KEY) == LOWEST_COST


def marking(pod: PodRecord, *, marked: bool) -> Json:
    """The merge patch that marks a pod, or takes the mark off."""
    if marked:
        annotations = {COST_KEY: LOWEST_COST, EARLIER_COST_KEY: pod.annotations.get(COST_KEY)}
    else:
        annotations = {COST_KEY: pod.annotations.get(EARLIER_COST_KEY), EARLIER_COST_KEY: None}
    return {"metadata": {"resourceVersion": pod.version, "annotations": annotations}}
