"""The count that gives room to every request at once, as soon as any waits in an activator."""

import math

from decider.counting.spec import Spec
from decider.value import Value


class BacklogCount(Value, frozen=True):
    pods: int
    until: float


def next_backlog_count(
    before: BacklogCount | None, spec: Spec, *, waiting: int, running: float, now: float
) -> BacklogCount | None:
    needed = math.ceil((waiting + running) / spec.slots) if waiting else 0
    # Kept for a stable window, or pods would be dropped before they start and asked for again by the next queue.
    if before and needed < before.pods and now < before.until:
        return before
    return BacklogCount(needed, now + spec.stable_window_s) if needed else None
