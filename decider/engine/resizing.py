"""Gives pods the memory that the leading activator asks for, within the operator's ceiling."""

from collections.abc import Mapping

from decider.plugins.answers import one_line
from decider.value import Value, replace

# How long a pod that could not be resized is passed over.
RETRY_AFTER_S = 30.0


class PodMemory(Value, frozen=True):
    """In bytes, of the app's container."""

    uid: str
    name: str
    # In the pod's spec, in effect, and asked for by the activator.
    wanted: float
    actual: float
    asked: float | None = None
    # Why the kubelet will not put `wanted` into effect for now.
    pending: str | None = None
    # A resize would restart the container.
    restarts: bool = False


class Memory(Value, frozen=True):
    # What the pod's template gives each pod, and the operator's limit.
    least: float
    ceiling: float
    pods: tuple[PodMemory, ...]


class FailedResize(Value, frozen=True):
    name: str
    size: float
    cause: str
    retry_at: float
    # The API server refused the last attempt, so not even taking a resize back is tried again yet.
    refused: bool = False


def plan_resizes(
    before: Mapping[str, FailedResize], memory: Memory, refused: Mapping[str, tuple[float, str]], now: float
) -> tuple[dict[str, FailedResize], dict[str, float]]:
    """Return the pods that cannot be resized for now, and the new size of each pod to resize, both by UID."""
    failed: dict[str, FailedResize] = {}
    resizes: dict[str, float] = {}
    for pod in memory.pods:
        earlier = before.get(pod.uid)
        passed_over = earlier is not None and now < earlier.retry_at
        size, cause = refused.get(pod.uid, (0.0, None))
        if pod.pending and pod.wanted != pod.actual:
            # The resize is taken back, or the scheduler would go on reserving the memory.
            if not (pod.uid in refused or (earlier and passed_over and earlier.refused) or _why_not(pod)):
                resizes[pod.uid] = pod.actual
            size, cause = pod.wanted, pod.pending
        elif pod.asked is not None and not passed_over and cause is None:
            size = max(min(pod.asked, memory.ceiling), memory.least)
            if size != pod.wanted and (cause := _why_not(pod)) is None:
                resizes[pod.uid] = size
        if earlier and passed_over:
            failed[pod.uid] = replace(earlier, refused=True) if pod.uid in refused else earlier
        elif cause:
            failed[pod.uid] = FailedResize(
                pod.name, size, one_line(cause), retry_at=now + RETRY_AFTER_S, refused=pod.uid in refused
            )
    return failed, resizes


def _why_not(pod: PodMemory) -> str | None:
    if pod.restarts:
        return "Unsupported: its resizePolicy would restart it"
    if not pod.wanted:
        return "Unsupported: its container states no memory, and adding some would change its QoS class"
    return None
