"""Short ways to write the values that the rules for removals read. A pod's UID is its name."""

from decider.plugins.combine import Hold
from decider.removal.state import Goal
from decider.removal.workload import PodState, RemovalRequest, Requester, Workload
from decider.value import replace

WORK, PIN, DOUBT = Hold("it has a job"), Hold("it is pinned", pinned=True), Hold("it is unread", is_doubt=True)
GOAL = Goal(
    want=1,
    kept=frozenset(),
    needed=1,
    is_reclaimed=False,
    with_lowest_cost=frozenset(),
    costs_in_doubt=False,
    drain_timeout_s=300,
    max_hold_s=None,
    ceiling_s=3600,
    doubts_ended=frozenset(),
    progress_deadline_s=600,
    tells_apps=False,
    is_protected=True,
    has_webhook=True,
    inherited_holds={},
    cordons={},
    may_wake=True,
)


def goal(**fields):
    return replace(GOAL, **fields)


def pod(name, **fields):
    return PodState(name, name, **fields)


def starting(name):
    return pod(name, serving=False, is_starting=True)


def evicted(name, since=0, **fields):
    return RemovalRequest(name, Requester.EVICTION, since, **fields)


def detached(name, since=0, **fields):
    return RemovalRequest(name, Requester.DETACHED, since, **fields)


def workload(pods, *requests, replicas=None, **fields):
    """A name among `pods` stands for a pod that serves. By default, the count is that of the pods not detached."""
    pods = [pod(each) if isinstance(each, str) else each for each in pods]
    apart = {request.uid for request in requests if request.requester is Requester.DETACHED}
    counted = tuple(each for each in pods if each.uid not in apart)
    return Workload(
        len(counted) if replicas is None else replicas,
        counted,
        detached=tuple(each for each in pods if each.uid in apart),
        requests=requests,
        **fields,
    )
