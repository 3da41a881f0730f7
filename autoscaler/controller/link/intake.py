"""Gathers a second's reports, and records them in the decider's windows in one step."""

import numpy as np

from autoscaler.controller.revisions.revision import Revision
from autoscaler.kube.podautoscalers import LONGEST_TIMEOUT_S
from autoscaler.scraping.queue_proxy import direct_load, is_plausible
from autoscaler.wire import link_pb2
from decider.counting.table import Table
from decider.counting.windows import smoothed

# Far above what one activator can hold, or finish in a second.
MOST_REQUESTS = 10**6


def is_credible(message: link_pb2.WireStatMessage) -> bool:
    demand = message.demand
    counts = max(demand.waiting, demand.running, demand.finished, *demand.running_by_pod.values())
    return (
        is_plausible(message.stat)
        and counts <= MOST_REQUESTS
        and 0 <= demand.service_seconds <= MOST_REQUESTS * LONGEST_TIMEOUT_S
    )


class Intake:
    """Senders keep their own beat. Recording on ours gives a second one report from each, and never half of them."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._loads: dict[Revision, float] = {}

    def add_report(self, revision: Revision, message: link_pb2.WireStatMessage) -> None:
        self.add(revision, direct_load(message.stat, counts_requests=revision.settings.counts_requests))
        demand = message.demand
        finished = demand.finished if demand.service_seconds else 0
        revision.ledger.add(message.stat.request_count, finished, demand.service_seconds if finished else 0)
        if finished:
            revision.service_time_s = smoothed(revision.service_time_s, demand.service_seconds / finished)

    def add_direct(self, revision: Revision, now: float) -> bool:
        """Add a second of the load that passes no activator; returns whether any queue-proxy told of it."""
        if (in_flight := revision.direct_load(now)) is None:
            return False
        arrived = revision.direct_load(now, counts_requests=True) or 0
        revision.ledger.add(arrived, arrived, in_flight)
        self.add(revision, arrived if revision.settings.counts_requests else in_flight)
        return True

    def add(self, revision: Revision, load: float) -> None:
        self._loads[revision] = self._loads.get(revision, 0) + load

    def record_one(self, revision: Revision, now: float) -> None:
        if revision in self._loads:
            self._table.windows.record(revision.rows, np.array([self._loads.pop(revision)]), int(now))

    def record_all(self, by_row: dict[int, Revision], now: float) -> None:
        loads = {revision.row: load for revision, load in self._loads.items() if by_row.get(revision.row) is revision}
        self._loads = {}
        self._table.windows.record(np.fromiter(loads, np.intp), np.fromiter(loads.values(), float), int(now))
