"""Which pods to remove, and which of them a ReplicaSet is sure to take."""

from collections.abc import Collection, Mapping, Sequence

from decider.plugins.combine import Hold
from decider.removal.workload import PodState


def removal_order(
    pods: Sequence[PodState],
    holds: Mapping[str, Hold],
    costs: Mapping[str, float],
    cordoned: Collection[str],
    leaving: Collection[str],
) -> Sequence[PodState]:
    """The first to go comes first. `leaving` has the pods that someone else wants removed."""
    if len(pods) < 2:
        return pods

    def key(pod: PodState) -> tuple[int, int, bool, bool, float, float, str]:
        hold = holds.get(pod.uid)
        held = 0 if hold is None else 1 + hold.pinned
        # A cordon lowers a pod's load and so changes its cost. To keep the choice stable, cordoned pods rank first.
        stays, serves = pod.uid not in leaving, pod.uid not in cordoned
        return pod.rank, held, stays, serves, costs.get(pod.uid, 0.0), -pod.created_at, pod.uid

    return sorted(pods, key=key)


def sure_to_go(pods: Sequence[PodState], removable: frozenset[str]) -> frozenset[str]:
    """The pods in `removable` that a ReplicaSet takes before any other pod, once they have the lowest cost."""
    if not removable or len(removable) == len(pods):
        return removable
    lowest_staying = min(pod.rank for pod in pods if pod.uid not in removable)
    return frozenset(pod.uid for pod in pods if pod.uid in removable and pod.rank <= lowest_staying)
