"""A revision's Deployment and pods in the engine's terms."""

import math
from collections.abc import Mapping

from autoscaler.controller.cluster import Cluster, Deployment
from autoscaler.controller.deletion_costs import has_lowest_cost
from autoscaler.controller.inputs.pods import PodTracker, TrackedPod
from autoscaler.controller.inputs.removals import removal_requests
from autoscaler.controller.link.activators import Activators, cordon_token
from autoscaler.kube.podautoscalers import DEFAULT_TIMEOUT_S, STREAM_TIMEOUT_KEY, TIMEOUT_KEY, PodAutoscaler
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.removals import Clearance, read_note
from autoscaler.policy.settings.resolve import Settings
from autoscaler.runtime import clock
from decider.removal.drain import CLEARANCE_S
from decider.removal.workload import DeletionRank, PodState, QueueProxy, Workload


class WorkloadReader:
    def __init__(self, cluster: Cluster, activators: Activators) -> None:
        self._cluster, self._activators = cluster, activators

    def read(
        self,
        autoscaler: PodAutoscaler,
        deployment: Deployment,
        settings: Settings,
        pods: PodTracker,
        cordons: Mapping[str, float],
        now: float,
    ) -> Workload:
        attached: list[PodState] = []
        detached: list[PodState] = []
        for uid, pod in pods.by_uid.items():
            drained_at = (
                cordons[uid] if uid in cordons and self._is_drained(autoscaler, uid, cordons[uid]) else -math.inf
            )
            state = _pod_state(pod, drained_at, now, is_told=bool(settings.policy.drain))
            (detached if pod.record.detached else attached).append(state)
        ready = sum(pod.rank is DeletionRank.READY for pod in attached)
        # Knative gives a pod the revision's time-out as its grace period.
        own_timeout_s = settings.values.get(TIMEOUT_KEY, DEFAULT_TIMEOUT_S)
        timeout_s = deployment.termination_grace_s if autoscaler.from_knative else own_timeout_s
        return Workload(
            replicas=deployment.replicas,
            pods=tuple(attached),
            settled=deployment.observed and (deployment.counted, deployment.ready) == (len(attached), ready),
            costs_changed_at=pods.costs_changed_at,
            request_timeout_s=max(timeout_s, settings.values.get(STREAM_TIMEOUT_KEY, 0)),
            pods_refused=deployment.refusal is not None,
            rolling=deployment.rolling,
            recreates=deployment.recreates,
            detached=tuple(detached),
            requests=tuple(removal_requests((pod.record for pod in pods.by_uid.values()), self._cluster)),
        )

    def _is_drained(self, autoscaler: PodAutoscaler, uid: str, cordoned_at: float) -> bool:
        if autoscaler.is_ours:
            return self._activators.have_drained(autoscaler.key, cordon_token(uid, cordoned_at))
        # The activators take no new requests for a revision that is no longer podtide's.
        return not any(uid in demand.running_by_pod for demand in self._activators.demands(autoscaler.key))


def _pod_state(pod: TrackedPod, drained_cordon_at: float, now: float, *, is_told: bool) -> PodState:
    record = pod.record
    return PodState(
        uid=record.uid,
        name=record.key.name,
        rank=_rank(record),
        created_at=record.created_at,
        serving=pod.serving,
        started=pod.started,
        has_lowest_cost=has_lowest_cost(record),
        drained_cordon_at=drained_cordon_at,
        exposed_at=pod.exposed_at,
        queue_proxy=QueueProxy(pod.proxy.began_at, pod.proxy.quiet_since) if record.has_queue_proxy else None,
        metrics_at=pod.reading.began_at,
        metrics_failure=pod.reading.failure,
        replica_set=record.replica_set,
        version=record.version,
        fell_unready=record.was_ready and not record.ready,
        stopped_at=_stopped_at(pod, now) if is_told else -math.inf,
        drain_failure=pod.drain.recent_failure(now),
        marked_cordoned_at=pod.marked_cordoned_at,
        cleared_until=_cleared_until(record, now),
    )


def _cleared_until(pod: PodRecord, now: float) -> float:
    clearance = read_note(Clearance, pod.annotations)
    until = clearance.until - clock.skew_s() if clearance else -math.inf
    # podtide gives none for longer, and a hand-written one must not keep a pod cordoned.
    return until if until <= now + 2 * CLEARANCE_S else -math.inf


def _stopped_at(pod: TrackedPod, now: float) -> float:
    # An app that has never been up and does not answer has taken no work, as in a version that cannot start.
    if not (pod.record.app_running and pod.record.ip) or (not pod.started and pod.drain.recent_failure(now)):
        return -math.inf
    return pod.drain.stopped_at if pod.drain.app_instance == pod.record.app_instance else math.inf


def _rank(pod: PodRecord) -> DeletionRank:
    if not pod.node:
        return DeletionRank.UNSCHEDULED
    if pod.phase != "Running":
        return DeletionRank.UNKNOWN if pod.phase == "Unknown" else DeletionRank.PENDING
    return DeletionRank.READY if pod.ready else DeletionRank.UNREADY
