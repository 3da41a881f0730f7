"""The two counts that follow requests: Knative's stable and panic windows, and the activator's backlog."""

import math

import numpy as np

from decider.counting.columns import Array, Columns, Rows, column
from decider.counting.spec import Specs


def rate_limits(specs: Specs, rows: Rows, ready: Array) -> tuple[Array, Array]:
    """The fewest and the most pods that one decision may ask for."""
    base = np.maximum(ready, 1)
    fewest = np.floor(base / specs.max_scale_down_rate[rows]) * specs.reachable[rows]
    return fewest, np.ceil(base * specs.max_scale_up_rate[rows])


def limited(pods: Array, limits: tuple[Array, Array], activation_scale: Array) -> Array:
    """Keep a count within the rates, and at the activation scale while there is any need."""
    within: Array = np.maximum(np.minimum(np.maximum(pods, limits[0]), limits[1]), activation_scale * (pods > 0))
    return within


class WindowCount(Columns):
    pods = column(0.0)
    panicking = column(False)
    last_surge_at = column(-math.inf)
    peak = column(0.0)

    def distrust_history(self, row: int, ready: int, now: float) -> None:
        """Begin in panic: empty windows say nothing about the load that the running pods were started for."""
        if ready > 1:
            self.panicking[row], self.last_surge_at[row], self.peak[row], self.pods[row] = True, now, ready, ready

    def step(
        self, specs: Specs, rows: Rows, load: tuple[Array, Array, Array], ready: Array, now: float | Array
    ) -> None:
        stable, panic, has_data = load
        limits, activation = rate_limits(specs, rows, ready), specs.activation_scale[rows]
        target = specs.target[rows]
        panic_need = np.ceil(panic / target)
        stable_pods = limited(np.ceil(stable / target), limits, activation)

        surging = has_data & (panic_need / np.maximum(ready, 1) >= specs.panic_threshold[rows])
        last_surge_at = np.where(surging, now, self.last_surge_at[rows])
        # The stable average trails a surge by a full window; leaving sooner sheds pods too early.
        calmed = has_data & (now > last_surge_at + specs.stable_window_s[rows])
        panicking = (self.panicking[rows] | surging) & ~calmed
        asked = np.maximum(stable_pods, limited(panic_need, limits, activation)) * has_data
        peak = np.maximum(self.peak[rows], asked) * panicking

        self.last_surge_at[rows], self.panicking[rows], self.peak[rows] = last_surge_at, panicking, peak
        self.pods[rows] = np.maximum(stable_pods, peak) * has_data


class BacklogCount(Columns):
    pods = column(0.0)
    asked_at = column(-math.inf)

    def step(self, specs: Specs, rows: Rows, waiting: Array, running: Array, now: float | Array) -> None:
        needed = np.ceil((waiting + running) / specs.slots[rows]) * (waiting > 0)
        # Kept for a stable window, or pods would be dropped before they start and asked for again by the next queue.
        renewed = (needed >= self.pods[rows]) | (now >= self.asked_at[rows] + specs.stable_window_s[rows])
        self.pods[rows] = np.where(renewed, needed, self.pods[rows])
        self.asked_at[rows] = np.where(renewed, now, self.asked_at[rows])
