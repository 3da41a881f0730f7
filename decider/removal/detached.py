"""Detached pods that the revision still wants.

When another writer lowers the count, the webhook detaches pods of the current template. If podtide raised the count
again, each sync would leave more pods behind. So they serve on, and fill the gap between the count and the pods wanted.
They do not return to their ReplicaSet, which would delete the surplus.
"""

from collections.abc import Collection

from decider.removal.workload import NO_PODS, Workload


def usable(workload: Workload) -> list[str]:
    if not workload.detached:
        return []
    may_stay = {request.uid for request in workload.requests if request.may_stay}
    return [pod.uid for pod in workload.detached if pod.uid in may_stay and (pod.serving or pod.is_starting)]


def to_keep(workload: Workload, *, want: int, kept_before: Collection[str], held: Collection[str]) -> frozenset[str]:
    """If there are too many, those that can go soonest are left out."""
    if want <= workload.replicas:
        return NO_PODS
    ranked = sorted(usable(workload), key=lambda uid: (uid not in kept_before, uid not in held, uid))
    return frozenset(ranked[: want - workload.replicas])
