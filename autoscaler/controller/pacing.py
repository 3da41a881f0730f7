"""Keeps revisions whose steps take long from holding up the others."""

from collections.abc import Iterator
from contextlib import contextmanager

from autoscaler.kube.resources import Key
from autoscaler.runtime import clock

# An ordinary step takes a tenth of this.
COSTLY_STEP_S = 0.005
# The part of the event loop's time that all costly steps share, in equal parts for each namespace that has any.
COSTLY_SHARE = 0.2


class StepPacer:
    """After two costly steps in a row, a revision waits for its turn. One alone may be the garbage collector's."""

    def __init__(self) -> None:
        # The cost of each revision's last step, and the lower of its last two; only while the last was costly.
        self._costs: dict[Key, tuple[float, float]] = {}
        self._turns: dict[Key, float] = {}
        # By namespace: when its next turn begins.
        self._free_at: dict[str, float] = {}

    def wait_s(self, key: Key) -> float:
        """0 means that the revision may step now."""
        now = clock.now()
        if (cost_s := self._costs.get(key, (0, 0))[1]) and key not in self._turns:
            self._free_at = {namespace: at for namespace, at in self._free_at.items() if at > now}
            self._turns[key] = self._free_at.setdefault(key.namespace, now)
            self._free_at[key.namespace] += cost_s * len(self._free_at) / COSTLY_SHARE
        return max(self._turns.get(key, now) - now, 0)

    @contextmanager
    def timing(self, key: Key) -> Iterator[None]:
        began = clock.cpu_s()
        try:
            yield
        finally:
            self._turns.pop(key, None)
            cost_s, before_s = clock.cpu_s() - began, self._costs.pop(key, (0, 0))[0]
            if cost_s > COSTLY_STEP_S:
                self._costs[key] = cost_s, min(cost_s, before_s)
