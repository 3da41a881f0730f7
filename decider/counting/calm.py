"""How long a row's decision is sure to stand. A caller that knows the load to come may skip the ticks until then."""

from typing import NamedTuple

import numpy as np

from decider.counting.columns import Array, Rows
from decider.counting.delay import SLOT_S
from decider.counting.lifecycle import Phase
from decider.counting.table import Table


class Calm(NamedTuple):
    """It stands until `until`, while low < stable average <= high, and the panic average is at most `panic_high`."""

    low: Array
    high: Array
    panic_high: Array
    until: Array


def calm(table: Table, rows: Rows, now: Array) -> Calm:
    """Call it just after `settle`. A change of the ready pods, the waiting requests or the advice ends it too."""
    specs, facts, life = table.specs, table.facts, table.lifecycle
    target, window_s, ready = specs.target[rows], specs.stable_window_s[rows], facts.ready[rows]
    need = np.ceil(table.results.stable[rows] / target)
    panic_high = (np.ceil(specs.panic_threshold[rows] * np.maximum(ready, 1)) - 1) * target

    idle = (table.results.desired[rows] == 0) & (life.want[rows] > 0)
    waits_s = np.where(life.phase[rows] == int(Phase.ACTIVE), window_s, specs.retention_s[rows])
    backlog = table.backlog_count
    timers = np.stack(
        (
            np.where(idle, life.phase_since[rows] + waits_s, np.inf),
            np.where(idle, facts.proxied_since[rows] + specs.grace_s[rows], np.inf),
            np.where(backlog.pods[rows] > need, backlog.asked_at[rows] + window_s, np.inf),
            table.delay.peak_ends[rows] * SLOT_S,
            np.where(table.window_count.panicking[rows], table.window_count.last_surge_at[rows] + window_s + 1, np.inf),
        )
    )
    until = np.where(timers > now, timers, np.inf).min(axis=0)
    # In panic, a surge renews the timer, and a higher panic average raises the count.
    panic_high = np.where(
        table.window_count.panicking[rows], np.minimum(panic_high, table.window_count.peak[rows] * target), panic_high
    )
    restless = (table.results.panic[rows] > panic_high) | (table.windows.weighted[rows] & (need > 0))
    return Calm((need - 1) * target, need * target, panic_high, np.where(restless, now, until))


def resume_after_calm(table: Table, rows: Rows, now: Array) -> None:
    """Note that the count stood through the ticks that were skipped."""
    table.delay.latest_slot[rows] = np.maximum(table.delay.latest_slot[rows], now // SLOT_S - 1)
