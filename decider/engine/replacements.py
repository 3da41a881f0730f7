"""Extra pods, for those that count towards the Deployment's replicas and cannot serve."""

from decider.counting.cause import Cause
from decider.engine.observation import Observation
from decider.engine.state import RevisionState
from decider.removal.workload import Requester

FOR_EVICTION = Cause("eviction", "one more replaces a pod that is to be evicted")
FOR_UNREADY = Cause("unready", "requests wait, so one more replaces the pods that have turned unready")


def with_replacements(
    state: RevisionState,
    observation: Observation,
    *,
    want: int,
    cause: Cause,
    desired: int,
    ready: int,
    max_scale: float,
) -> tuple[int, Cause]:
    """`desired` is what the load asks for. Unlike `want` it ignores the present count, so this cannot run away."""
    pods = observation.workload.pods
    unready = sum(pod.fell_unready for pod in pods) if observation.waiting and not ready else 0
    if unready and (needed := int(min(unready + 1, max_scale))) > want:
        want, cause = needed, FOR_UNREADY

    requested = {each.uid for each in observation.workload.requests if each.requester is Requester.EVICTION}
    evicted = [pod for pod in pods if pod.uid in requested]
    if want == 1 and evicted:
        # Even past max-scale, since the last pod cannot be drained without it.
        return 2, FOR_EVICTION
    before = state.removals
    if want and before and any(pod.uid in before.requested.cordons and pod.uid in before.held for pod in evicted):
        needed = int(min(max(desired, observation.config.spec.min_scale) + 1, max_scale))
        if needed > want:
            return needed, FOR_EVICTION
    return want, cause
