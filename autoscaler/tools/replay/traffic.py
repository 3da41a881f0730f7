"""What the two models of traffic have in common."""

import math
from typing import NamedTuple, Protocol

from autoscaler.tools.replay.counted import Counted
from autoscaler.tools.replay.pods import ModelDeployment
from autoscaler.tools.replay.scenario import Tally
from decider.counting.averages import TICK_S
from decider.load.columns import Array
from decider.load.latency_log import LatencyLog
from decider.value import Value


class Watch(Value, frozen=True):
    """What needs another step. The first three bound the stable and panic averages, as in `NextChange`."""

    low: float
    high: float
    panic_high: float
    until: float
    # Load needs a decision from this time on.
    load_after: float
    # A whole second with no load needs a decision.
    on_idle: bool
    # Waiting requests need a decision when, with those running, they are more than this.
    backlog_room: float


class LoadChanges(NamedTuple):
    """Changes of load, for all rows: where, when and by how much."""

    rows: list[int]
    times: list[float]
    amounts: list[float]


class Traffic(Protocol):
    now: float
    waiting: int
    running: float
    service_time_s: float | None
    # When there last was load, and when the last request will have arrived.
    loaded_until: float
    ends_at: float

    def advance(self, pods: ModelDeployment, until: float, watch: Watch) -> None:
        """Go on to the next moment that needs a step, which is `until` at the latest."""

    def report(self, place: int, changes: LoadChanges, loads: Array) -> None:
        """Give the load of the last whole seconds: as the end of `loads[place]`, or as changes in `changes`."""

    def measure(self, log: LatencyLog) -> None:
        """Add the whole seconds since the last call."""

    def count(self, tally: Tally, counted: Counted, span_s: float) -> None: ...


def next_tick(time: float) -> float:
    """The first tick at or after this time."""
    return -(-time // TICK_S) * TICK_S if time < math.inf else time
