"""Whether requests may reach a revision's pods through a user's Service, unseen by the activators."""

from autoscaler.controller.cluster import Cluster
from autoscaler.controller.conditions import is_not_owned
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.policy.settings.resolve import Settings
from autoscaler.runtime import clock
from decider.counting.cause import Cause
from decider.value import replace

BYPASSED = Cause("hold", "no fewer while its Service's requests may go round the activators")


def bypass_of(
    autoscaler: PodAutoscaler, settings: Settings, cluster: Cluster, request_timeout_s: float, now: float
) -> Cause | None:
    """Why the count may not fall, if so."""
    if autoscaler.from_knative:
        return None
    taken, wanted = cluster.taken_services.group(autoscaler.key), cluster.service_to_take(autoscaler)
    if not taken:
        return BYPASSED if wanted or settings.service_unreadable or is_not_owned(autoscaler) else None
    service, *others = taken
    if others or service.selector or service.needs_pod or not service.record or service.record.removed_at is None:
        return BYPASSED
    # Connections that were open when the selector went still lead to the pods.
    until = service.record.removed_at - clock.skew_s() + request_timeout_s
    return replace(BYPASSED, until=until) if now < until else None
