"""The decider: facts go in by row, `tick` and `settle` decide, and decisions are read back by row."""

import math
from dataclasses import dataclass

import numpy as np

from decider.counting.columns import Array, Columns, Rows, chosen, column
from decider.counting.delay import Delay
from decider.counting.lifecycle import Asked, Lifecycle, Phase
from decider.counting.reactive import BacklogCount, WindowCount, limited, rate_limits
from decider.counting.spec import Spec, Specs
from decider.counting.windows import Windows
from decider.plugins.snapshot import Load

TICK_S = 2
# Reports come each second. Older load still makes an average, but is no ground for removing pods.
STALE_AFTER_S = 4


class Facts(Columns):
    """What the caller observes and writes."""

    # Ready pods that are not cordoned.
    ready = column(0.0)
    replicas = column(0.0)
    waiting = column(0.0)
    running = column(0.0)
    # Since when every request has gone through a live activator.
    proxied_since = column(math.inf)
    # The recommenders' combined answer.
    advised = column(0.0)
    advised_hold = column(False)
    advised_release = column(False)
    advised_most = column(math.inf)


class Results(Columns):
    stable = column(0.0)
    panic = column(0.0)
    has_data = column(False)
    # The count before bounds and the steps to zero.
    desired = column(0.0)
    holding = column(False)
    excess_burst_capacity = column(0.0)
    serve = column(False)
    fingerprint = column(-1.0)


@dataclass(frozen=True, slots=True)
class Decision:
    want: int
    phase: Phase
    initialized: bool
    timed_out: bool
    # Whether there is enough spare capacity to take the activator out of the path.
    serve: bool
    panicking: bool


class Table:
    """`now` is in seconds and never goes back. It may be one time for all the rows, or one for each."""

    def __init__(self) -> None:
        self.specs, self.facts, self.results = Specs(), Facts(), Results()
        self.windows, self.window_count, self.backlog_count = Windows(), WindowCount(), BacklogCount()
        self.delay, self.lifecycle = Delay(), Lifecycle()
        self._parts: list[Columns] = [part for part in vars(self).values() if isinstance(part, Columns)]
        self._size = 0
        self._spare_rows: list[int] = []

    @property
    def all_rows(self) -> slice:
        return slice(0, self._size)

    def add(self, spec: Spec, now: float, *, ready: int = 0, replicas: int = 0) -> int:
        if self._spare_rows:
            row = self._spare_rows.pop()
            # A spare row is decided along with the rest, so it has not stayed blank.
            self._blank(row)
        else:
            row, self._size = self._size, self._size + 1
            if row == len(self.facts.ready):
                for part in self._parts:
                    part.grow(max(row, 16))
        self.configure(row, spec)
        self.facts.ready[row], self.facts.replicas[row] = ready, replicas
        self.lifecycle.phase_since[row] = now
        self.window_count.distrust_history(row, ready, now)
        return row

    def resume(self, row: int, phase: Phase, since: float, *, initialized: bool, timed_out: bool = False) -> None:
        """Continue from a phase that was reached before this table existed."""
        life = self.lifecycle
        life.phase[row], life.phase_since[row] = phase, since
        life.initialized[row], life.timed_out[row] = initialized, timed_out

    def configure(self, row: int, spec: Spec) -> None:
        self.specs.configure(row, spec)
        self.windows.configure(row, spec.stable_window_s, spec.panic_window_s, weighted=spec.weighted)
        self.delay.configure(row, spec.scale_down_delay_s if spec.reachable else 0)

    def advise(
        self, row: int, pods: int = 0, hold: bool = False, release: bool = False, most: float = math.inf
    ) -> None:
        """Set the combined answer of the recommenders that were called; it stands until the next."""
        self.facts.advised[row], self.facts.advised_hold[row], self.facts.advised_release[row] = pods, hold, release
        self.facts.advised_most[row] = most

    def load(
        self,
        row: int,
        now: float,
        *,
        service_time_s: float | None,
        start_time_s: float | None,
        schedule_time_s: float | None = None,
        work: float = 0,
    ) -> Load:
        """A row as plugins see it."""
        return Load(
            stable=self.results.stable.item(row),
            panic=self.results.panic.item(row),
            panicking=self.window_count.panicking.item(row),
            target=self.specs.target.item(row),
            utilization=self.specs.target.item(row) / self.specs.total.item(row),
            window_s=self.specs.stable_window_s.item(row),
            history=self.windows.history(row, int(now)),
            waiting=int(self.facts.waiting.item(row)),
            running=self.facts.running.item(row),
            slots=self.specs.slots.item(row),
            window_pods=int(self.window_count.pods.item(row)),
            backlog_pods=int(self.backlog_count.pods.item(row)),
            service_time_s=service_time_s,
            start_time_s=start_time_s,
            schedule_time_s=schedule_time_s,
            work=work,
        )

    def remove(self, row: int) -> None:
        self._blank(row)
        self._spare_rows.append(row)

    def tick(self, rows: Rows, now: float | Array) -> None:
        """Average the windows and step panic mode: every TICK_S, and when load arrives at zero."""
        load = self.windows.averages(rows, np.floor(now).astype(np.int64))
        self.results.stable[rows], self.results.panic[rows], self.results.has_data[rows] = load
        self.window_count.step(self.specs, rows, load, self.facts.ready[rows], now)

    def note_backlog(self, rows: Rows, now: float | Array) -> None:
        """Step the backlog's count; call it before asking recommenders, and before `settle`."""
        self.backlog_count.step(self.specs, rows, self.facts.waiting[rows], self.facts.running[rows], now)

    def settle(self, rows: Rows, now: float | Array) -> Array:
        """Combine the counts and apply rates, delay, bounds and timers. Returns the rows whose decision changed."""
        specs, facts, results = self.specs, self.facts, self.results
        ready, advised = facts.ready[rows], facts.advised[rows]
        busy = facts.waiting[rows] + facts.running[rows] > 0
        release = facts.advised_release[rows]
        if release.any():
            release = release & ~busy & (advised == 0) & (self.windows.latest[rows] == 0) & ~facts.advised_hold[rows]
            self._forget_load(chosen(rows, release))

        # Whatever the recommenders say, requests keep one pod.
        asked = np.maximum(advised, busy | (results.stable[rows] > 0))
        asked = np.maximum(asked, self.backlog_count.pods[rows] * specs.uses_backlog[rows])
        fewest, most = rate_limits(specs, rows, ready)
        desired = limited(asked, (fewest * results.has_data[rows], most), specs.activation_scale[rows])
        desired = np.maximum(desired, self.window_count.pods[rows] * specs.uses_window[rows])
        results.desired[rows] = desired = np.minimum(self.delay.apply(rows, desired, now), facts.advised_most[rows])

        # With no pod ready there is nobody to report, and the activators speak for themselves.
        unreported = (
            (ready > 0) & ~release & ~(results.has_data[rows] & (now - self.windows.last_second[rows] <= STALE_AFTER_S))
        )
        results.holding[rows] = hold = unreported | facts.advised_hold[rows]
        life = self.lifecycle
        life.step(
            specs, rows, Asked(desired, hold, release, ready, facts.replicas[rows], facts.proxied_since[rows]), now
        )

        burst = specs.target_burst_capacity[rows]
        excess = np.where(burst > 0, np.floor(ready * specs.total[rows] - burst - results.panic[rows]), burst)
        results.excess_burst_capacity[rows] = excess
        results.serve[rows] = serve = (excess >= 0) & (ready > 0) & (life.phase[rows] != int(Phase.INACTIVE))

        fingerprint = life.want[rows] * 32 + life.phase[rows] * 8 + life.initialized[rows] * 4 + serve * 2
        fingerprint += self.window_count.panicking[rows]
        changed = chosen(rows, fingerprint != results.fingerprint[rows])
        results.fingerprint[rows] = fingerprint
        return changed

    def decision(self, row: int) -> Decision:
        life = self.lifecycle
        return Decision(
            want=int(life.want[row]),
            phase=Phase(life.phase[row]),
            initialized=bool(life.initialized[row]),
            timed_out=bool(life.timed_out[row]),
            serve=bool(self.results.serve[row]),
            panicking=bool(self.window_count.panicking[row]),
        )

    def _blank(self, row: int) -> None:
        for part in self._parts:
            part.reset(row)

    def _forget_load(self, rows: Array) -> None:
        """Drop what would wake a released revision again with no new request."""
        for row in rows[self.results.has_data[rows] | (self.results.desired[rows] > 0)].tolist():
            self.window_count.reset(row)
            self.backlog_count.reset(row)
            self.delay.clear(row)
        self.windows.clear(rows)
        self.results.stable[rows] = self.results.panic[rows] = self.results.has_data[rows] = 0
