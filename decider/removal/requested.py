"""Removals that someone else asks for: an eviction, or a ReplicaSet's deletion. The webhook has put each one off.

The pod goes through `sequence.py`. Then a detached pod is deleted, and any other is cleared, which lets the next try
at removing it through.
"""

from collections.abc import Collection, Mapping

from decider.plugins.combine import Hold
from decider.removal.sequence import AFTER_CLEARANCE_S, CLEARANCE_S, Progress, may_let_go
from decider.removal.state import Goal, Verdicts
from decider.removal.workload import EMPTY, PodState, RemovalRequest, Requester, Workload
from decider.value import Value

RENEW_CLEARANCE_S = 2.0

NO_REPLACEMENT = "it is the last pod that serves, and its replacement is not ready"
NO_DISRUPTION_ALLOWED = "its PodDisruptionBudget allows no more disruption"
ANOTHER_FIRST = "another pod of its revision is being evicted first"
DRAINING = "it is being drained"
CLEAR = "it has no work left"


class RequestedState(Value, frozen=True):
    """Pods are named by UID."""

    cordons: Mapping[str, float] = EMPTY
    drained_at: Mapping[str, float] = EMPTY
    cleared_until: Mapping[str, float] = EMPTY
    # Some pod waits for readings that began no earlier than this.
    read_after: float | None = None


class RemovalStatus(Value, frozen=True):
    """What is written on the pod, for the webhook and for the next controller."""

    reason: str
    cordoned: bool = False
    cleared_until: float | None = None


class RequestedPlan(Value, frozen=True):
    state: RequestedState
    # No other pod should carry a status.
    statuses: Mapping[str, RemovalStatus]
    delete: frozenset[str]
    # The pods that are held, and those whose holds `max-hold` has ended.
    held: Mapping[str, Hold]
    overdue: Mapping[str, Hold]


def resumed(workload: Workload, now: float) -> RequestedState:
    """An earlier controller may have cleared any pod that it had marked as cordoned, or sent its deletion."""
    marked = [pod.uid for pod in workload.all_pods if pod.marked_cordoned_at is not None]
    return RequestedState(cordons=dict.fromkeys(marked, now), cleared_until=dict.fromkeys(marked, now + CLEARANCE_S))


def plan_requested(
    before: RequestedState,
    workload: Workload,
    goal: Goal,
    verdicts: Verdicts,
    *,
    scaling_down: Collection[str],
    now: float,
) -> RequestedPlan:
    """`scaling_down` has the pods that podtide's own scale-down has cordoned."""
    pods = {pod.uid: pod for pod in workload.all_pods}
    cleared_until = {
        uid: at for uid, at in before.cleared_until.items() if uid in pods and now < at + AFTER_CLEARANCE_S
    }
    progress = Progress(before.drained_at, goal, verdicts, now)
    cordons = progress.cordons
    cordons |= {uid: goal.cordons[uid] for uid in cleared_until}
    statuses = dict.fromkeys(cordons, RemovalStatus(DRAINING, cordoned=True))
    held: dict[str, Hold] = {}
    overdue: dict[str, Hold] = {}
    delete = []

    for request in sorted(workload.requests, key=lambda each: (each.uid not in before.cordons, each.since, each.uid)):
        uid, pod = request.uid, pods[request.uid]
        hold = _hold_of(pod, verdicts, is_cordoned=uid in goal.cordons)
        is_overdue = goal.max_hold_s is not None and now >= request.since + goal.max_hold_s
        if hold:
            (overdue if is_overdue else held)[uid] = hold
        # max-hold ends the wait for guards and for a replacement, but not for a disruption budget.
        hold, want = (None, 0) if is_overdue else (hold, goal.want)
        # A detached pod's deletion may be on its way, so its cordon is never lifted.
        must_go = request.requester is Requester.DETACHED and uid in before.cordons
        reason = _why_it_serves_on(
            request, pod, workload, hold=hold, want=want, cordons=cordons, scaling_down=scaling_down
        )
        if reason and not must_go:
            # Any clearance of the pod is left to run out.
            statuses[uid] = RemovalStatus(reason, cordoned=uid in cordons)
            continue

        statuses[uid] = RemovalStatus(hold.reason if hold else DRAINING, cordoned=True)
        if not (progress.advance(pod, hold=hold, is_overdue=is_overdue, is_requested=True) and may_let_go(pod, now)):
            continue
        if request.requester is Requester.DETACHED:
            delete.append(uid)
        else:
            if uid not in cleared_until or cleared_until[uid] <= now + CLEARANCE_S - RENEW_CLEARANCE_S:
                cleared_until[uid] = now + CLEARANCE_S
            statuses[uid] = RemovalStatus(CLEAR, cordoned=True, cleared_until=cleared_until[uid])
    state = RequestedState(
        cordons=cordons, drained_at=progress.drained_at, cleared_until=cleared_until, read_after=progress.read_after
    )
    return RequestedPlan(state=state, statuses=statuses, delete=frozenset(delete), held=held, overdue=overdue)


def _hold_of(pod: PodState, verdicts: Verdicts, *, is_cordoned: bool) -> Hold | None:
    hold = verdicts.holds.get(pod.uid)
    if verdicts.in_doubt and pod.started:
        # Nothing can tell when the work ends, so the pod may as well go on serving.
        return Hold(verdicts.in_doubt, pinned=not is_cordoned or bool(hold and hold.pinned))
    return hold


def _why_it_serves_on(
    request: RemovalRequest,
    pod: PodState,
    workload: Workload,
    *,
    hold: Hold | None,
    want: int,
    cordons: Collection[str],
    scaling_down: Collection[str],
) -> str | None:
    if hold and hold.pinned:
        return hold.reason
    # A cordon takes nothing from a pod that gets no requests anyway, and Recreate starts no pod until all have gone.
    recreating = workload.rolling and (workload.recreates or request.requester is Requester.RECREATE)
    if not pod.serving or pod.uid in scaling_down or recreating:
        return None
    others = [
        other.uid for other in workload.pods if other.serving and other is not pod and other.uid not in scaling_down
    ]
    if want and all(uid in cordons for uid in others):
        return NO_REPLACEMENT
    if request.requester is not Requester.EVICTION:
        return None
    if not request.disruption_allowed:
        return NO_DISRUPTION_ALLOWED
    return ANOTHER_FIRST if any(uid in cordons for uid in others) else None
