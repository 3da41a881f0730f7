"""Bounds, activation and the timed steps to zero: from the count asked for to the count to run."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from decider.counting.columns import Array, Columns, Rows, column
from decider.counting.spec import Specs


class Phase(IntEnum):
    """What the PodAutoscaler's Active condition says: Unknown, True and False."""

    ACTIVATING = 0
    ACTIVE = 1
    INACTIVE = 2


_ACTIVATING, _ACTIVE, _INACTIVE = map(int, Phase)


class Asked(NamedTuple):
    pods: Array
    # Something needed for a lower count is missing: data, or a recommender's answer.
    hold: Array
    # Skip the stable window and the retention period.
    release: Array
    ready: Array
    replicas: Array
    proxied_since: Array


class Lifecycle(Columns):
    want = column(0.0)
    phase = column(_ACTIVATING)
    phase_since = column(0.0)
    initialized = column(False)
    timed_out = column(False)

    def step(self, specs: Specs, rows: Rows, asked: Asked, now: float | Array) -> None:
        phase, initialized, replicas = self.phase[rows], self.initialized[rows], asked.replicas
        reachable, most = specs.reachable[rows], specs.max_scale[rows]
        least = specs.min_scale[rows] * reachable
        need = np.maximum(least, 1)
        if not initialized.all():
            initial = specs.initial_scale[rows]
            need = np.where(initialized, need, np.maximum(np.maximum(least, initial), replicas > 0))
            # An initial scale of one is no floor, so that a pod that never starts can time out.
            least = np.maximum(least, initial * (~initialized & reachable & (initial > 1)))
        need = np.minimum(need, most)
        has_need = asked.ready >= need
        count = np.maximum(asked.pods, replicas * (asked.hold & (phase != _INACTIVE)))
        count = np.minimum(np.maximum(np.maximum(count, least), ~specs.scale_to_zero[rows]), most)

        idle, age = count == 0, now - self.phase_since[rows]
        expired = idle & (phase == _ACTIVATING) & ~has_need & (age > specs.activation_timeout_s[rows])
        served_a_window = (phase == _ACTIVE) & (age >= specs.stable_window_s[rows])
        stops = (phase == _INACTIVE) | served_a_window | expired | (need == 0) | (asked.release & initialized)
        inactive = idle & stops
        next_phase = np.where(inactive, _INACTIVE, has_need)
        moved = next_phase != phase
        timed_out = inactive & (self.timed_out[rows] | expired)

        retained = (age * ~moved < specs.retention_s[rows] * reachable) & ~asked.release
        # The grace period lets every ingress learn that the activator is in the path before the last pod goes.
        proxied_for = now - asked.proxied_since
        may_stop = (~retained & (proxied_for >= specs.grace_s[rows])) | (timed_out & (proxied_for > -math.inf))
        idle_want = np.where(inactive, (replicas > 0) & ~may_stop, np.where(has_need, 1, np.maximum(replicas, need)))
        want = np.minimum(np.maximum(np.where(idle, idle_want, count), replicas * asked.hold), most)

        self.want[rows], self.timed_out[rows], self.initialized[rows] = want, timed_out, initialized | has_need
        self.phase_since[rows] = np.where(moved, now, self.phase_since[rows])
        self.phase[rows] = next_phase
