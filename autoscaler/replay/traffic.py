"""What the two models of traffic have in common."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from autoscaler.replay.scenario import Tally
from decider.counting.columns import Array
from decider.counting.table import TICK_S


@dataclass(slots=True, eq=False)
class ModelPod:
    name: str
    created_at: float
    ready_at: float
    # When its requests end, as a heap; some may be past.
    ends: list[float] = field(default_factory=list)
    # Set once it has been chosen to go.
    gone_at: float = math.inf


class Watch(NamedTuple):
    """What has to bring the decider back. The first three are a `Calm`'s."""

    low: float
    high: float
    panic_high: float
    until: float
    # Load needs a decision from this time on.
    load_after: float
    # So does a whole second with none.
    on_idle: bool
    # Waiting requests need one when, with those running, they are more than this.
    backlog_room: float


class Steps(NamedTuple):
    """Changes of load, for all rows: where, when and by how much."""

    rows: list[int]
    times: list[float]
    changes: list[float]


class Traffic(Protocol):
    now: float
    waiting: int
    running: float
    service_time_s: float | None
    # When there last was load, and when the last request will have arrived.
    loaded_until: float
    ends_at: float

    def advance(self, ready: list[ModelPod], cold_after: float, next_ready_at: float, watch: Watch) -> None:
        """Go on to the next moment that needs a decision. Requests are cold when no pod is ready after `cold_after`."""

    def report(self, place: int, steps: Steps, seconds: int) -> Array | None:
        """Give the load of the last so many whole seconds: return it, or add it to `steps`."""

    def count(self, tally: Tally, warm_up_s: float, span_s: float) -> None: ...


def next_tick(time: float) -> float:
    """The first tick at or after this time."""
    return math.ceil(time / TICK_S) * TICK_S if time < math.inf else time
