"""Why a row's count is what it is."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from decider.counting.delay import SLOT_S
from decider.counting.lifecycle import Phase
from decider.counting.table import Table


class Cause(NamedTuple):
    """Neither text holds a figure that moves."""

    # A recommender's name, or the bound or timer in force.
    name: str
    text: str
    until: float | None = None


def cause_of(table: Table, row: int, counts: Mapping[str, int]) -> Cause:
    """`counts` has each recommender's answer. This reads `settle` backwards, from the last step to the first."""
    specs, facts, life = table.specs, table.facts, table.lifecycle
    want, desired, most = life.want[row], table.results.desired[row], specs.max_scale[row]
    least = specs.min_scale[row] * specs.reachable[row]
    if want == most < desired:
        return Cause("max-scale", "max-scale allows no more" if most else "max-hold has ended an unrouted revision")
    if want > max(desired, least) and table.results.holding[row]:
        lacking = "a recommender has no sure answer" if facts.advised_hold[row] else "its load has not been reported"
        return Cause("hold", f"no fewer while {lacking}")
    if want > desired:
        return _floor(table, row, least)
    if not want:
        return (
            Cause("timed-out", "no pod became ready in time")
            if life.timed_out[row]
            else Cause("idle", "there are no requests")
        )
    if want == facts.advised_most[row]:
        return Cause("ceiling", "a recommender allows no more for now")
    if table.delay.peak[row] > table.delay.latest[row]:
        return Cause("scale-down-delay", "scale-down-delay keeps an earlier count", table.delay.peak_ends[row] * SLOT_S)
    winner = max(counts, key=counts.__getitem__, default="")
    asked = counts.get(winner, 0)
    if asked > want:
        return Cause("max-scale-up-rate", f"{winner} asks for more than max-scale-up-rate allows")
    if asked < want:
        if want == specs.activation_scale[row]:
            return Cause("activation-scale", "activation-scale applies while there is load")
        if want > 1:
            return Cause("max-scale-down-rate", "max-scale-down-rate allows no fewer yet")
        return Cause("requests", "recent requests keep one pod")
    if winner == "window" and table.window_count.panicking[row]:
        until = table.window_count.last_surge_at[row] + specs.stable_window_s[row]
        return Cause(winner, "window asks for them, and panic mode allows no fewer", until)
    if winner == "backlog":
        return Cause(
            winner,
            "backlog asked for them when requests queued",
            table.backlog_count.asked_at[row] + specs.stable_window_s[row],
        )
    return Cause(winner, f"{winner} asks for {'it' if want == 1 else 'them'}")


def _floor(table: Table, row: int, least: float) -> Cause:
    specs, life = table.specs, table.lifecycle
    want, since = life.want[row], life.phase_since[row]
    if want == least:
        return Cause("min-scale", "min-scale allows no fewer")
    if not life.initialized[row] and want == specs.initial_scale[row]:
        return Cause("initial-scale", "initial-scale applies until that many are ready")
    if not specs.scale_to_zero[row]:
        return Cause("enable-scale-to-zero", "enable-scale-to-zero is false")
    if life.phase[row] == Phase.ACTIVATING:
        return Cause("activating", "it is waiting for a pod to become ready", since + specs.activation_timeout_s[row])
    if life.phase[row] == Phase.ACTIVE:
        return Cause(
            "window", "a pod stays for one stable window after it began to serve", since + specs.stable_window_s[row]
        )
    retained_until = since + specs.retention_s[row] * specs.reachable[row]
    if (grace_until := table.facts.proxied_since[row] + specs.grace_s[row]) == math.inf:
        return Cause("activator", "the last pod stays until a live activator is in the path")
    if retained_until > grace_until:
        return Cause("retention", "scale-to-zero-pod-retention-period keeps the last pod", retained_until)
    return Cause("grace", "scale-to-zero-grace-period keeps the last pod", grace_until)
