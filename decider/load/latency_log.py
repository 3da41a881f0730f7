"""The last minute of one revision's requests, from which `fleet.latency` is made."""

from collections import deque
from collections.abc import Sequence

from decider.plugins.latency import KEPT_S, Histogram, Latency, Report


class LatencyLog:
    __slots__ = ("_arrivals", "_in_flight", "_reports", "at")

    def __init__(self, at: int) -> None:
        self.at = at
        self._arrivals, self._in_flight = deque[float](maxlen=KEPT_S), deque[float](maxlen=KEPT_S)
        self._reports = deque[Report]()

    def extend(self, at: int, arrivals: Sequence[float] = (), in_flight: Sequence[float] = ()) -> None:
        """Add the seconds that end at `at`. Any between them and the last ones added had no requests."""
        idle = [0.0] * min(at - self.at - len(arrivals), KEPT_S)
        self._arrivals += (*idle, *arrivals)
        self._in_flight += (*idle, *in_flight)
        self.at = at
        while self._reports and self._reports[0].at <= at - KEPT_S:
            self._reports.popleft()

    def add(self, of: str, histogram: Histogram) -> None:
        """The histogram counts for the last second added."""
        if histogram.buckets:
            self._reports.append(Report(self.at, of, histogram))

    def snapshot(self) -> Latency:
        return Latency(
            at=self.at, arrivals=tuple(self._arrivals), in_flight=tuple(self._in_flight), reports=tuple(self._reports)
        )
