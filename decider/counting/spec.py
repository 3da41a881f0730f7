"""A revision's resolved scaling settings."""

import math
from dataclasses import dataclass

from decider.counting.columns import Columns, column


@dataclass(frozen=True, slots=True)
class Spec:
    """The defaults are Knative's."""

    # The load that one pod should carry, and the most that it can, in the scaling metric's unit.
    target: float = 70.0
    total: float = 100.0
    # The requests that one pod takes at once, whatever the scaling metric.
    slots: float = 100.0
    stable_window_s: int = 60
    panic_window_s: int = 6
    weighted: bool = False
    panic_threshold: float = 2.0
    max_scale_up_rate: float = 1000.0
    max_scale_down_rate: float = 2.0
    activation_scale: int = 0
    scale_down_delay_s: float = 0.0
    # -1 keeps the activator in the path, and 0 takes it out as soon as a pod is ready.
    target_burst_capacity: float = 211.0
    min_scale: int = 0
    max_scale: float = math.inf
    initial_scale: int = 1
    scale_to_zero: bool = True
    grace_s: float = 30.0
    retention_s: float = 0.0
    activation_timeout_s: float = 630.0
    reachable: bool = True
    # Whether these two counts apply as they are. Given options, they arrive as advice, like any recommender's.
    uses_window: bool = True
    uses_backlog: bool = True


class Specs(Columns):
    """The fields of `Spec` that decisions read, as columns."""

    target = column(1.0)
    total = column(1.0)
    slots = column(1.0)
    stable_window_s = column(60.0)
    panic_threshold = column(2.0)
    max_scale_up_rate = column(1000.0)
    max_scale_down_rate = column(2.0)
    activation_scale = column(0.0)
    target_burst_capacity = column(-1.0)
    min_scale = column(0.0)
    max_scale = column(0.0)
    initial_scale = column(0.0)
    scale_to_zero = column(True)
    grace_s = column(0.0)
    retention_s = column(0.0)
    activation_timeout_s = column(0.0)
    reachable = column(True)
    uses_window = column(False)
    uses_backlog = column(False)

    def configure(self, row: int, spec: Spec) -> None:
        for name in self.blanks:
            getattr(self, name)[row] = getattr(spec, name)
