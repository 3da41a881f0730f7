"""The count for requests that wait in an activator: room for all at once, unless taking turns is nearly as quick."""

import math

from decider.counting.spec import Spec
from decider.value import Value, replace

# A queue may take this share of a pod's start time to clear, or the shortest time if that is longer.
CLEARING_SHARE = 0.25
SHORTEST_CLEARING_S = 1.5
# A queue gets up to this many pods however short its requests are, and before one has been timed.
FEW_PODS = 64


class BacklogCount(Value, frozen=True):
    pods: int
    until: float
    # The pods that would run every request at once.
    undamped: int = 0
    # While there is a queue: the load from before it, and since when all the pods asked for have been ready.
    base: float | None = None
    ready_since: float = 0.0
    # Knative's windows take a queue for load. While they remember a damped one, they may ask for no more than this.
    window_most: int | None = None
    damped_until: float = -math.inf


def next_backlog_count(
    before: BacklogCount | None,
    spec: Spec,
    *,
    waiting: int,
    running: float,
    recent_load: float,
    ready: int,
    service_time_s: float | None,
    start_time_s: float | None,
    now: float,
) -> BacklogCount | None:
    before = before or BacklogCount(0, now)
    clearing_s = max(CLEARING_SHARE * (start_time_s or 0), SHORTEST_CLEARING_S)
    # Pods that are busy with a burst are no sign of lasting load, unless the queue outlives them.
    base, ready_since = min(running, recent_load), now
    if waiting and before.base is not None:
        ready_since = before.ready_since if ready >= before.pods else now
        base = before.base if now - ready_since <= 2 * clearing_s else base
    requests = waiting + running if waiting else 0
    to_clear = (requests - base) * (service_time_s or 0) / clearing_s
    room = min(requests, base + max(FEW_PODS * spec.slots, to_clear))

    count = replace(before, base=base if waiting else None, ready_since=ready_since)
    # Kept for a stable window, or pods would be dropped before they start and asked for again by the next queue.
    if (needed := math.ceil(room / spec.slots)) >= before.pods or now >= before.until:
        count = replace(count, pods=needed, until=now + spec.stable_window_s, undamped=math.ceil(requests / spec.slots))
    if room < requests or now < before.damped_until:
        most = max(math.ceil(max(room / spec.total, base / spec.target)), before.window_most or 0)
        # A queue counts in the averages until it has cleared, and they are a tick old.
        until = now + spec.stable_window_s + 2 * clearing_s if room < requests else before.damped_until
        return replace(count, window_most=most, damped_until=until)
    return replace(count, window_most=None) if count.pods else None
