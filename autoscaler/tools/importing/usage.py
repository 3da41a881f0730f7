"""What an import found, and the rows and lines that it gives."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, TextIO

import numpy as np

from autoscaler.kube.durations import format_duration
from autoscaler.tools.importing.intervals import Intervals, stretches
from autoscaler.tools.traces.csv_file import import_title
from autoscaler.tools.traces.rates import whole_requests
from decider.load.columns import Array
from decider.plugins.answers import one_line
from decider.text import counted

MOST_GAPS_SHOWN = 10


class Service(NamedTuple):
    """One Service's figures for each interval. A duration is NaN where there is none."""

    requests: Array
    durations_s: Array
    unknown: Array


@dataclass(slots=True)
class Usage:
    intervals: Intervals
    # The first interval with any data. Earlier intervals are not in the trace.
    first: int
    # The intervals in which Prometheus was collecting.
    covered: Array
    services: dict[str, Service] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def write(self, file: TextIO) -> None:
        file.write(import_title(self.intervals.interval_s) + "\n")
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("time", "function", "count", "mean_duration_s", "gap_s"))
        for name, service in sorted(self.services.items()):
            # A label's value must not run as a formula in a spreadsheet.
            text = "'" * name.startswith(("=", "+", "-", "@")) + one_line(name)
            counts, gaps = whole_requests(service.requests), dict(self._gaps(service.unknown))
            # The first and the last row say how long the trace is, however quiet.
            edges = {interval for interval in (self.first, self.intervals.length - 1) if not service.unknown[interval]}
            for interval in sorted({*np.flatnonzero(counts).tolist(), *gaps, *edges}):
                time, duration_s = self.time_of(interval), service.durations_s[interval]
                if interval in gaps:
                    writer.writerow((time, text, "", "", (gaps[interval] - interval) * self.intervals.interval_s))
                else:
                    writer.writerow((time, text, counts[interval], f"{duration_s:.4g}" * bool(duration_s >= 0), ""))

    def lines(self) -> Iterator[str]:
        intervals, count = self.intervals, len(self.services)
        requests = sum(round(each.requests.sum()) for each in self.services.values())
        yield (
            f"Imported {requests:,} requests to {counted(count, 'Service')}, "
            f"from {self.time_of(self.first)} to {self.time_of(intervals.length)}."
        )
        if self.first > intervals.lookback:
            yield f"There is no data for the first {self._length(0, self.first)} of the range, so it is left out."
        gaps = [(first, end, "Prometheus has no samples") for first, end in self._gaps(~self.covered)]
        for name, service in sorted(self.services.items()):
            own = self._gaps(service.unknown & self.covered)
            gaps += ((first, end, f"{name} was not scraped") for first, end in own if end - first > 1)
        for first, end, cause in gaps[:MOST_GAPS_SHOWN]:
            yield f"Gap of {self._length(first, end)} from {self.time_of(first)}: {cause}."
        if len(gaps) > MOST_GAPS_SHOWN:
            yield f"There are {len(gaps) - MOST_GAPS_SHOWN:,} more gaps."
        if gaps:
            yield "The trace marks each gap, so that replay and tune leave it out and do not take it for idle time."
        if untimed := sum(each.requests.any() and np.isnan(each.durations_s).all() for each in self.services.values()):
            yield f"Services with no durations: {untimed:,}. Replay and tune use --duration for them."
        yield from self.notes

    def time_of(self, interval: int) -> str:
        return f"{datetime.fromtimestamp(self.intervals.end_of(interval - 1), UTC):%Y-%m-%dT%H:%M:%SZ}"

    def _gaps(self, unknown: Array) -> list[tuple[int, int]]:
        return [(first + self.first, end + self.first) for first, end in stretches(unknown[self.first :])]

    def _length(self, first: int, end: int) -> str:
        return format_duration((end - first) * self.intervals.interval_s)
