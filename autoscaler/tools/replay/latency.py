"""What the activators would have measured of the replayed traffic, worked out only when a plugin is asked."""

from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

import numpy as np

from autoscaler.wire.buckets import BOUNDS, bucket_of, by_edges
from decider.load.columns import Array
from decider.load.latency_log import LatencyLog
from decider.plugins.latency import KEPT_S, Histogram

_BOUNDS = np.array(BOUNDS)


class RequestMeter:
    """For traffic as single requests. The meter shares the traffic's arrays, where waits appear as requests start."""

    def __init__(self, arrivals: Sequence[float], durations: Sequence[float], waits: Sequence[float]) -> None:
        self._arrivals, self._durations, self._waits = arrivals, durations, waits
        self._arrived = self._started = self._in_flight = 0
        # (end, request), as a heap.
        self._running: list[tuple[float, int]] = []

    def measure(self, log: LatencyLog, since: int, until: int, started: int) -> None:
        """Add the seconds from `since` to `until`, which are on the trace's clock."""
        arrivals, durations, waits, running = self._arrivals, self._durations, self._waits, self._running
        at, first = log.at + until - since, max(since, until - KEPT_S)
        began, ended = list[int](), list[int]()
        while self._started < started and (start := arrivals[self._started] + waits[self._started]) < until:
            heappush(running, (start + durations[self._started], self._started))
            began += [self._started] * (start >= first)
            self._started += 1
        counts, changes = [0.0] * (until - first), [0.0] * (until - first + 1)
        changes[0] = self._in_flight

        def change(time: float, by: int) -> None:
            second, late = divmod(max(time - first, 0), 1)
            changes[int(second)] += by * (1 - late)
            changes[int(second) + 1] += by * late
            self._in_flight += by

        while (arrival := arrivals[self._arrived]) < until:
            if arrival >= first:
                counts[int(arrival - first)] += 1
            change(arrival, 1)
            self._arrived += 1
        while running and running[0][0] < until:
            end, request = heappop(running)
            ended += [request] * (end >= first)
            change(end, -1)
        log.extend(at, counts, np.maximum(np.cumsum(changes[:-1]).round(6), 0).tolist())
        log.add("wait", _histogram(waits[each] for each in began))
        log.add("service", _histogram(durations[each] for each in ended))
        log.add("reply", _histogram(waits[each] + durations[each] for each in ended))


def measure_flow(log: LatencyLog, at: int, arrivals: Array, in_flight: Array, waits: Array, durations: Array) -> None:
    """For traffic as a flow, in which all requests of one second wait and take alike."""
    log.extend(at, arrivals.tolist(), in_flight.tolist())
    for of, seconds in (("wait", waits), ("service", durations), ("reply", waits + durations)):
        counts = np.bincount(_BOUNDS.searchsorted(seconds), arrivals).tolist()
        buckets = by_edges({bucket: count for bucket, count in enumerate(counts) if count})
        log.add(of, Histogram(buckets, float(seconds @ arrivals)))


def _histogram(latencies: Iterable[float]) -> Histogram:
    listed = list(latencies)
    return Histogram(by_edges(Counter(map(bucket_of, listed))), sum(listed))
