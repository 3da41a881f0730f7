"""The removals that the webhook has recorded on a revision's pods."""

from collections.abc import Iterable, Iterator

from autoscaler.controller.cluster import Cluster
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.removals import Detached, Requested, Status, is_marked_cordoned, read_note
from autoscaler.runtime import clock
from decider.removal.requested import NO_DISRUPTION_ALLOWED
from decider.removal.workload import RemovalRequest, Requester


def removal_requests(pods: Iterable[PodRecord], cluster: Cluster) -> Iterator[RemovalRequest]:
    for pod in pods:
        if pod.detached:
            note = read_note(Detached, pod.annotations)
            yield RemovalRequest(pod.uid, Requester.DETACHED, note.at - clock.skew_s() if note else clock.now())
        elif request := _current_request(pod):
            since = request.first - clock.skew_s()
            yield RemovalRequest(pod.uid, Requester(request.by), since, _is_disruption_allowed(pod, cluster))


def _current_request(pod: PodRecord) -> Requested | None:
    note = read_note(Requested, pod.annotations)
    return note if note and note.is_current(clock.wall()) else None


def _is_disruption_allowed(pod: PodRecord, cluster: Cluster) -> bool:
    """A disruption budget can cover revisions of several controllers, so each ranks waiting evictions alike."""
    for disruption_budget in cluster.disruption_budgets.group(pod.key.namespace):
        if disruption_budget.selects(pod.labels):
            rivals = sorted(
                (not is_marked_cordoned(each.annotations), request.first, each.uid)
                for each in cluster.annotated_pods.in_namespace(pod.key.namespace)
                if disruption_budget.selects(each.labels) and (each.uid == pod.uid or _would_disrupt(each))
                if (request := _current_request(each))
            )
            if pod.uid not in [uid for _, _, uid in rivals[: disruption_budget.disruptions_allowed]]:
                return False
    return True


def _would_disrupt(pod: PodRecord) -> bool:
    """Not a pod that serves on for another reason, such as a pin."""
    status = read_note(Status, pod.annotations)
    return pod.active and pod.ready and (status is None or status.cordoned or status.reason == NO_DISRUPTION_ALLOWED)
