"""How long each shard's cordons have gone without a controller's confirmation."""

import logging
from collections.abc import Iterable

from activator.limits import Limits
from activator.pods.backends import Lapse
from activator.queue.revision import Revision
from autoscaler.kube.resources import Key
from autoscaler.wire.placement import shard_of

log = logging.getLogger(__name__)


class Confirmations:
    def __init__(self, limits: Limits) -> None:
        # How often a revision's cordons have lapsed.
        self.lapses = 0
        self._limits = limits
        self._confirmed_at: dict[int, float] = {}
        self._counted: set[Key] = set()

    def record(self, shards: Iterable[int], confirmed: bool, now: float) -> bool:
        """Take in a frame from these shards' holder. Returns whether the frame ends a lapse."""
        ends_lapse = False
        for shard in shards:
            had_lapsed = self._lapse_of(shard, now)
            if confirmed or shard not in self._confirmed_at:
                self._confirmed_at[shard] = now
            ends_lapse = ends_lapse or had_lapsed > self._lapse_of(shard, now)
        return ends_lapse

    def apply(self, revision: Revision, now: float) -> None:
        """Tell a revision which of its cordons have lapsed."""
        key, lapse = revision.key, self._lapse_of(shard_of(revision.key), now)
        revision.set_lapse(lapse)
        if not lapse:
            self._counted.discard(key)
        elif key not in self._counted and revision.backends.any_lapsed:
            self._counted.add(key)
            self.lapses += 1
            log.warning("no controller confirms the cordons of %s; using those pods when it has no other", key)

    def forget(self, key: Key) -> None:
        self._counted.discard(key)

    def _lapse_of(self, shard: int, now: float) -> Lapse:
        silent_s = now - self._confirmed_at.get(shard, now)
        if silent_s >= self._limits.lowest_cost_lapse_s:
            return Lapse.ALL
        return Lapse.EXCEPT_LOWEST_COST if silent_s >= self._limits.cordon_lapse_s else Lapse.NONE
