"""Gathers one revision's latency, from the activators' reports and from its pods' own histograms."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from autoscaler.runtime import clock
from autoscaler.wire import link_pb2
from autoscaler.wire.buckets import by_edges
from decider.load.latency_log import LatencyLog
from decider.plugins.latency import Histogram, Latency
from decider.plugins.metrics import Metrics, Samples

# Of one scraped histogram, over all pods. Prometheus's libraries give about a dozen.
MOST_BUCKETS = 128


@dataclass(slots=True)
class _Second:
    # Each activator's one report.
    stats: dict[str, link_pb2.Stat] = field(default_factory=dict)
    histograms: dict[str, Histogram] = field(default_factory=dict)

    def add(self, of: str, histogram: Histogram) -> None:
        merged = Histogram.merged((self.histograms.get(of, Histogram()), histogram))
        if len(merged.buckets) <= MOST_BUCKETS:
            self.histograms[of] = merged


class LatencyRecorder:
    """Only a revision whose policy reads latency has one."""

    def __init__(self, now: float) -> None:
        # Taken once, so that a jump of the wall clock loses no second and repeats none.
        self._skew_s = clock.skew_s()
        self._log = LatencyLog(int(now) + self._skew_s)
        self._open = defaultdict[int, _Second](_Second)

    def reported(self, activator: str, message: link_pb2.WireStatMessage, now: float) -> None:
        second = self._open[at := self._close_until(now)]
        # Two reports from one sender in a second are a late one and the next, which would look like a burst.
        if activator in second.stats:
            second = self._open[at + 1]
        second.stats[activator] = message.stat
        for of in ("wait", "service", "reply"):
            if (measured := getattr(message.demand, of)).counts:
                second.add(of, Histogram(by_edges(measured.counts), measured.seconds))

    def scraped(self, metrics: Samples, units_s: Mapping[str, float], elapsed_s: float, now: float) -> None:
        """`units_s` has the seconds in each histogram's unit. `elapsed_s` is the time since the pod's last scrape."""
        for name, unit_s in units_s.items():
            if (histogram := _increase(Metrics.of(metrics).rates, name, unit_s, elapsed_s)).buckets:
                self._open[self._close_until(now)].add(name, histogram)

    def snapshot(self, now: float) -> Latency:
        self._close_until(now)
        return self._log.snapshot()

    def _close_until(self, now: float) -> int:
        """Returns the second that is under way."""
        present = int(now) + self._skew_s
        for at in sorted(at for at in self._open if at < present):
            second = self._open.pop(at)
            arrivals = sum(stat.request_count for stat in second.stats.values())
            in_flight = sum(stat.average_concurrent_requests for stat in second.stats.values())
            self._log.extend(at + 1, [arrivals], [in_flight])
            for of, histogram in second.histograms.items():
                self._log.add(of, histogram)
        self._log.extend(max(present, self._log.at))
        return self._log.at


def _increase(rates: Samples, name: str, unit_s: float, elapsed_s: float) -> Histogram:
    """What a Prometheus histogram has gained, over all of its label sets."""
    up_to = defaultdict[float, float](float)
    for sample in rates.get(f"{name}_bucket", ()):
        with suppress(KeyError, ValueError):
            if (bound := float(sample.labels["le"])) >= 0 and 0 <= sample.value < math.inf:
                up_to[round(bound * unit_s, 12)] += sample.value * elapsed_s
    buckets, lower, counted = {}, 0.0, 0.0
    for bound, count in sorted(up_to.items()):
        if count > counted + 1e-6:
            buckets[lower, bound], counted = round(count - counted, 6), count
        lower = bound
    total_s = sum(sample.value for sample in rates.get(f"{name}_sum", ())) * elapsed_s * unit_s
    return Histogram(buckets, total_s if 0 <= total_s < math.inf else 0.0)
