"""Which addresses a revision's Service should have."""

import math
from collections.abc import Collection
from typing import NamedTuple

from autoscaler.controller.conditions import Problem
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.pods import PodRecord
from autoscaler.wire.placement import ranked
from decider.counting.spec import Spec

# While the API server is away, an activator that dies cannot be replaced among the addresses.
FEWEST_ACTIVATORS = 2
PODS_FOR_EACH_ACTIVATOR = 4


class Entrance(NamedTuple):
    """Where the activators take one revision's requests."""

    port: int
    # The running activators that listen there.
    activators: Collection[PodRecord]
    problem: Problem | None = None
    has_port: bool = True


def backends(
    autoscaler: PodAutoscaler,
    spec: Spec,
    pods: list[PodRecord],
    entrance: Entrance,
    activator_capacity: float,
    *,
    serve: bool,
) -> Collection[PodRecord]:
    """`pods` are ready and not cordoned, and `serve` is the decision to bypass the activators."""
    if pods and serve:
        return pods
    carried = len(pods) * spec.total + max(spec.target_burst_capacity, 0) if spec.target_burst_capacity else 0
    needed = carried / activator_capacity
    if autoscaler.has_one_queue:
        # A revision's limit bounds its requests at pods, but not how many bytes they carry. Requests with job sizes all
        # pass through the leading activator, so more activators would not help.
        needed = (
            0 if autoscaler.sizing else len(pods) * max(1 / PODS_FOR_EACH_ACTIVATOR, spec.total / activator_capacity)
        )
    count = max(FEWEST_ACTIVATORS, math.ceil(needed))
    ready = ranked(autoscaler.key, (pod for pod in entrance.activators if pod.ready and pod.active))
    # Requests that went round activators which are otherwise well would be unseen, and their pods removed as idle.
    direct = pods if entrance.has_port and not entrance.problem else []
    # Only an activator refuses a private path, or a request for a pod whose port is unknown.
    direct = [] if autoscaler.private_paths else [pod for pod in direct if not pod.port_unknown]
    # An ingress drops a route that has no address, so even an activator that is shutting down beats none.
    return ready[:count] or direct or entrance.activators
