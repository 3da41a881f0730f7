"""Which pods to remove, and which of them a ReplicaSet is sure to take."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby

from decider.plugins.combine import Hold


class Standing(IntEnum):
    """A ReplicaSet removes the lowest first, before it looks at any deletion cost."""

    UNSCHEDULED = 0
    PENDING = 1
    UNKNOWN = 2
    UNREADY = 3
    READY = 4


@dataclass(frozen=True, slots=True)
class Candidate:
    """A pod that its ReplicaSet counts."""

    uid: str
    name: str
    standing: Standing = Standing.READY
    created_at: float = 0.0
    cost: float = 0.0
    hold: Hold | None = None
    # It carries our deletion cost.
    marked: bool = False
    # It is cordoned, and is known to have no request left.
    drained: bool = False
    replica_set: str = ""
    # If an earlier controller found it held: since when.
    held_since: float | None = None

    @property
    def pinned(self) -> bool:
        return self.hold is not None and self.hold.pinned


def removal_order(pods: Iterable[Candidate], cordoned: Collection[str]) -> list[Candidate]:
    # Costs move with load, and a cordon lowers a pod's load, so a choice once made stands unless a hold changes it.
    return sorted(
        pods,
        key=lambda p: (p.standing, p.pinned, p.hold is not None, p.uid not in cordoned, p.cost, -p.created_at, p.uid),
    )


def sure_to_go(pods: Iterable[Candidate], removable: Collection[str]) -> frozenset[str]:
    """Those of `removable` that a ReplicaSet takes before any other pod, once they have the lowest cost."""
    sure: set[str] = set()
    for _, alike in groupby(sorted(pods, key=lambda pod: pod.standing), key=lambda pod: pod.standing):
        uids = {pod.uid for pod in alike}
        sure |= uids.intersection(removable)
        if not uids.issubset(removable):
            break
    return frozenset(sure)
