"""Gathers a second's load, and records it in all revisions' windows at once."""

import numpy as np

from autoscaler.controller.scraping.queue_proxy import is_plausible
from autoscaler.kube.podautoscalers import LONGEST_TIMEOUT_S
from autoscaler.wire import link_pb2
from autoscaler.wire.buckets import EDGES
from decider.counting.averages import TICK_S
from decider.load.table import LoadTable

# Far above what one activator can hold, or finish in a second.
MOST_REQUESTS = 10**6


def is_credible(message: link_pb2.WireStatMessage) -> bool:
    demand = message.demand
    histograms = demand.wait, demand.service, demand.reply
    measured = (sum(each.counts.values()) for each in histograms)
    counts = max(demand.waiting, demand.running, *demand.running_by_pod.values(), *measured)
    return (
        is_plausible(message.stat)
        and counts <= MOST_REQUESTS
        and all(0 <= each.seconds <= MOST_REQUESTS * LONGEST_TIMEOUT_S for each in histograms)
        and all(max(each.counts, default=0) < len(EDGES) for each in histograms)
    )


class LoadRecorder:
    """Each sender reports on its own clock. A report counts in the second in which it arrives, as in Knative."""

    def __init__(self) -> None:
        self.table = LoadTable()
        self._loads: dict[int, float] = {}

    def add(self, row: int, load: float) -> None:
        self._loads[row] = self._loads.get(row, 0) + load

    def remove(self, row: int) -> None:
        self._loads.pop(row, None)
        self.table.remove(row)

    def tick_now(self, row: int, now: float) -> None:
        """For a revision that had no load, and should not wait for the next tick."""
        rows = slice(row, row + 1)
        self.table.windows.record(rows, np.array([self._loads.pop(row, 0.0)]), int(now))
        self.table.tick(rows, now)

    def end_second(self, now: float) -> list[int]:
        """Record what has been gathered, tick if it is time to, and return the rows that need a step."""
        loads, self._loads, table = self._loads, {}, self.table
        table.windows.record(np.fromiter(loads, np.intp), np.fromiter(loads.values(), float), int(now))
        if int(now) % TICK_S == 0:
            table.tick(table.all_rows, now)
        return table.due(now)
