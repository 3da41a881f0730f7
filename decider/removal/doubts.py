"""Pods that are held because nothing can tell whether they are working, and the end of such a hold."""

from collections.abc import Collection, Mapping

from decider.plugins.combine import Hold
from decider.removal.workload import Workload

MAY_HAVE_STARTED = Hold("its app may have started, and has not been read yet", is_doubt=True)


def with_doubts(
    holds: Mapping[str, Hold], workload: Workload, *, about_every_pod: str | None, is_protected: bool
) -> Mapping[str, Hold]:
    """`about_every_pod` is why the guards cannot be relied on, if so."""
    doubts = {}
    for pod in workload.all_pods if about_every_pod or is_protected else ():
        if about_every_pod and pod.started:
            doubts[pod.uid] = Hold(about_every_pod, is_doubt=True).joined(holds.get(pod.uid))
        elif pod.may_have_started and pod.uid not in holds:
            doubts[pod.uid] = MAY_HAVE_STARTED
    return {**holds, **doubts} if doubts else holds


def next_doubted_since(
    before: Mapping[str, float], holds: Mapping[str, Hold], *, awaited: Collection[str], now: float
) -> dict[str, float]:
    """Since when each of `awaited` has been held by nothing but doubt. Any sight of work begins the time again."""
    return {uid: before.get(uid, now) for uid, hold in holds.items() if hold.is_doubt and uid in awaited}
