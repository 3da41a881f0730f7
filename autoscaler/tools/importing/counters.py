"""How much counters rose in each interval.

PromQL's increase() is not used, since it misses what a new pod counted before its first scrape. For a Service that
scales to zero that is most of its requests.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from autoscaler.tools.importing.intervals import Intervals
from decider.load.columns import Array

# A counter that turns up after a gap is believed if it is no higher than this, or than twice its next rise.
FEW_REQUESTS = 10


class Origin(NamedTuple):
    """Series with the same origin are copies, as from two scrape jobs or two replicas of Prometheus."""

    service: str
    revision: str
    pod: str


class First(NamedTuple):
    """A new counter's first value."""

    interval: int
    value: float
    is_plausible: bool


class Rises:
    """The rises of one metric, over all the pods of one Service."""

    def __init__(self, intervals: Intervals) -> None:
        self.amounts, self.sampled = np.zeros(intervals.length), np.zeros(intervals.length, bool)
        self.firsts: list[First] = []
        # Where a pod went on counting unseen: the first interval, the interval after the last, and the rise.
        self.holes: list[tuple[int, int, float]] = []


class Counters:
    """Takes pages in order of time."""

    def __init__(self, intervals: Intervals) -> None:
        self._intervals = intervals
        self._last: dict[Origin, tuple[int, float]] = {}
        self.by_service: defaultdict[str, Rises] = defaultdict(lambda: Rises(intervals))

    def add_page(self, series: Iterable[tuple[Origin, Array, Array]]) -> None:
        copies = defaultdict(list)
        for origin, intervals, values in series:
            copies[origin].append((intervals, values))
        for origin, parts in copies.items():
            intervals, places = np.unique(np.concatenate([intervals for intervals, _ in parts]), return_inverse=True)
            highest = np.zeros(len(intervals))
            np.maximum.at(highest, places, np.concatenate([values for _, values in parts]))
            self._add(origin, intervals, highest, has_copies=len(parts) > 1)

    def _add(self, origin: Origin, intervals: Array, values: Array, *, has_copies: bool) -> None:
        rises, lookback = self.by_service[origin.service], self._intervals.lookback
        last_interval, last_value = self._last.get(origin, (intervals[0] - lookback - 1, np.inf))
        if has_copies:
            values = _without_lag(values, last_value)
        self._last[origin] = (intervals[-1], values[-1])
        rises.sampled[intervals[intervals >= 0]] = True
        apart, amounts = np.diff(intervals, prepend=last_interval), np.diff(values, prepend=last_value)
        # A sum of sums can fall by a rounding error.
        is_new = amounts < -1e-9 * values
        amounts = np.where(is_new, values, np.maximum(amounts, 0))
        is_plain = apart == 1
        rises.amounts[intervals[is_plain & (intervals >= 0)]] += amounts[is_plain & (intervals >= 0)]
        for place in np.flatnonzero(~is_plain & (intervals >= 0) & (amounts > 0)).tolist():
            interval, amount = int(intervals[place]), float(amounts[place])
            since = max(interval - int(apart[place]) + 1, 0)
            if is_new[place]:
                following = amounts[place + 1 : place + 1 + lookback].max(initial=0)
                rises.firsts.append(First(interval, amount, amount <= max(FEW_REQUESTS, 2 * following)))
            elif apart[place] <= lookback:
                rises.amounts[since : interval + 1] += amount / apart[place]
            else:
                rises.holes.append((since, interval + 1, amount))


def _without_lag(values: Array, last_value: float) -> Array:
    """When the leading copy misses a scrape, the other may be a little behind. A restart falls much further."""
    steady = values.tolist()
    for place, value in enumerate(steady):
        steady[place] = last_value = last_value if last_value / 2 < value < last_value else value
    return np.array(steady)
