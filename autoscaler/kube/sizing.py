"""How a revision's jobs are sized. The controller puts this in the PodAutoscaler's status, for the activators."""

import math
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from autoscaler.kube.resources import Json

SIZING_KEY = "podtide.dev/sizing"
LARGEST_SIZE = 10**15
GROWTH_WAIT_S = 10.0
MIB = 2**20


@dataclass(frozen=True, slots=True)
class Growth:
    """A pod's memory need in bytes: `base`, plus `per_unit` for each unit of size in flight."""

    base: float
    per_unit: float
    # The longest that a job waits for a pod to grow.
    wait_s: float = GROWTH_WAIT_S
    # The operator's upper limit on a pod's memory, and the memory in the pod's template.
    ceiling: float = 0.0
    least: float = 0.0

    def memory_for(self, size: int) -> int:
        return math.ceil((self.base + self.per_unit * size) / MIB) * MIB


@dataclass(frozen=True, slots=True)
class Sizing:
    header: str = "Content-Length"
    # The largest total job size that one pod may have in flight. Named as in the policy, `size.budget`.
    budget: int | None = None
    memory: Growth | None = None
    # Why each of these pods, by UID, cannot be resized for now.
    stuck: dict[str, str] = field(default_factory=dict)
    version: Literal[1] = 1

    @property
    def largest(self) -> int:
        """The largest job size that a pod could take, even after growing."""
        growth, largest = self.memory, self.budget or LARGEST_SIZE
        if growth and growth.per_unit > 0:
            most_memory = max(growth.ceiling, growth.least) // MIB * MIB
            return int(max(min(largest, (most_memory - growth.base) // growth.per_unit), 0))
        return largest


def read_sizing(status: Json) -> Sizing | None:
    text = (status.get("annotations") or {}).get(SIZING_KEY)
    try:
        return msgspec.json.decode(text, type=Sizing) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None
