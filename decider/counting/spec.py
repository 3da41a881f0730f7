"""A revision's resolved scaling settings."""

import math
from dataclasses import dataclass

# As in Knative, so that the Deployment reports its own progress deadline first.
ACTIVATION_MARGIN_S = 30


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
    progress_deadline_s: float = 600.0
    reachable: bool = True

    @property
    def activation_timeout_s(self) -> float:
        return self.progress_deadline_s + ACTIVATION_MARGIN_S
