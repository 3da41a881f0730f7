"""How high a series may be by the time that a pod started now is ready.

Several forecasts run side by side, from the trend of the last seconds to a constant. Each is charged with how far the
series then rose above it, and the one that needs the fewest pods with room for that is used. Smooth traffic favours a
quick one, and bursts the constant. Errors are measured between square roots, since random arrivals vary with the root
of their number.
"""

import math
from dataclasses import dataclass, field

from decider.objective.errors import Errors, deviations
from decider.objective.swings import Swings

# The times that the means cover, in start times. A pod that starts quicker than SHORTEST_LEAD_S counts as that here.
SPANS = (0.5, 2, 8)
SHORTEST_LEAD_S = 10
# One forecast for each mean, two that add a trend, and the constant.
FORECASTS = len(SPANS) + 3
PERIODS_A_LEAD = 4
MEMORY_S = 3600
# The peak and the largest jump are rare, so they are remembered for longer.
EXTREMES_MEMORY_S = 4 * 3600
# The first rise from nothing, which lasts this many start times, says nothing of how the series varies.
SETTLING = 3
# Bursts are taken to differ by at least this part of how far they stand out from the mean.
BURST_SPREAD = 0.15
# However few the samples, room is made for no more than this many times the highest value so far.
MOST_OVER_PEAK = 2


@dataclass(slots=True)
class Forecast:
    seconds: int = 0
    peak: float = 0.0
    means: list[float] = field(default_factory=lambda: [0.0] * len(SPANS))
    # The roots of the forecasts at each period of the last start time, oldest first.
    made: list[list[float]] = field(default_factory=list)
    errors: list[Errors] = field(default_factory=lambda: [Errors() for _ in range(FORECASTS)])
    # Fading sums. Requests within one start time share their luck, so each also counts by how many those were.
    requests: float = 0.0
    recent_requests: float = 0.0
    shared: float = 0.0
    # Fading sums over periods: of 1, and of each forecast's root and its square. Stored states call periods `steps`.
    steps: float = 0.0
    roots: list[float] = field(default_factory=lambda: [0.0] * FORECASTS)
    levels: list[float] = field(default_factory=lambda: [0.0] * FORECASTS)
    # The furthest that the quickest mean's root has moved within a start time: either way, and down.
    jump: float = 0.0
    fall: float = 0.0

    def observe(self, value: float, requests: float, lead_s: float, *, is_guess: bool = False) -> None:
        """Take in one second. The settling does not end while values are guesses, as in the first queue."""
        base_s, means = max(lead_s, SHORTEST_LEAD_S), self.means
        if not (is_guess and 0 < (SETTLING - 1) * base_s - self.seconds < base_s * SPANS[0]):
            self.seconds += 1
        self.peak = max(self.peak, value)
        if (settled_s := self.seconds - (SETTLING - 1) * base_s) <= 0:
            means[:] = [means[0] + (value - means[0]) / min(self.seconds, base_s * SPANS[0])] * len(SPANS)
        else:
            for place, span in enumerate(SPANS):
                means[place] += (value - means[place]) / min(settled_s + base_s * SPANS[0], base_s * span)
        self.recent_requests += requests - self.recent_requests / base_s
        if requests and settled_s > base_s:
            self.requests += requests
            self.shared += requests * self.recent_requests
            root = math.sqrt(value)
            for errors, forecast in zip(self.errors, self.made[0], strict=True):
                errors.add(root - forecast, requests)
        if not self.made or self.seconds % period_s(lead_s) == 0:
            self._end_period(lead_s, counts=settled_s > base_s)

    def skip(self, seconds: int, lead_s: float) -> None:
        """Take in seconds with no requests."""
        base_s = max(lead_s, SHORTEST_LEAD_S)
        self.means = [mean * math.exp(-seconds / base_s / span) for mean, span in zip(self.means, SPANS, strict=True)]
        self.made, self.recent_requests = [self._roots(lead_s)], 0.0

    def samples(self) -> float:
        """How many independent samples the errors are worth."""
        return self.requests**2 / self.shared if self.requests >= 1 else 0.0

    def mean_rate(self) -> float:
        return self.requests / max(min(self.seconds, MEMORY_S), 1)

    def ahead(self, risk: float, lead_s: float) -> tuple[float, float]:
        """The expected value, and the room above it that only the share `risk` of the requests will find too small."""
        roots = self._roots(lead_s)
        if not (samples := self.samples()):
            return roots[len(SPANS)] ** 2, 0.0
        # The constant is 0, so its mean error is what the typical request meets.
        standing_out = self.errors[-1].first / self.requests - self.roots[1] / max(self.steps, 1)
        far = deviations(risk, samples)
        rises = [errors.quantile(self.requests, far, BURST_SPREAD * standing_out) for errors in self.errors]
        costs = [
            level + 2 * rise * root + rise * abs(rise) * self.steps
            for level, root, rise in zip(self.levels, self.roots, rises, strict=True)
        ]
        best = costs.index(min(costs))
        level = roots[best] ** 2
        highest = min(max(roots[best] + rises[best], 0) ** 2, MOST_OVER_PEAK * max(self.peak, level))
        expected = min(level or self.means[-1], highest)
        return expected, highest - expected

    def swings(self, lead_s: float, service_s: float) -> Swings:
        """For a series of busy slots."""
        roots, span_s = self._roots(lead_s), SPANS[0] * max(lead_s, SHORTEST_LEAD_S)
        chance = math.sqrt(service_s / (service_s + span_s) / 2)
        return Swings(roots[0], roots[len(SPANS)], math.sqrt(self.peak), self.jump, self.fall, chance, self.seconds)

    def _roots(self, lead_s: float) -> list[float]:
        lead, means = lead_s / max(lead_s, SHORTEST_LEAD_S), self.means
        # A mean lags a steady rise by its span, so the gap between two of them gives the slope.
        trends = (
            means[place] + max(means[place] - means[place + 1], 0) * (lead + SPANS[place]) / (slower - SPANS[place])
            for place, slower in enumerate(SPANS[1:])
        )
        return [math.sqrt(each) for each in (*means, *trends, 0)]

    def _end_period(self, lead_s: float, *, counts: bool) -> None:
        roots, kept = self._roots(lead_s), math.exp(-period_s(lead_s) / MEMORY_S)
        self.made = [*self.made[-math.ceil(lead_s / period_s(lead_s)) :], roots]
        if counts:
            faded = math.exp(-period_s(lead_s) / EXTREMES_MEMORY_S)
            self.peak, move = self.peak * faded, roots[0] - self.made[0][0]
            self.jump = max(self.jump * faded, abs(move))
            # Until then the mean may be falling only from the first guesses.
            if self.seconds > 2 * SETTLING * max(lead_s, SHORTEST_LEAD_S):
                self.fall = max(self.fall * faded, -move)
            self.requests, self.shared, self.steps = self.requests * kept, self.shared * kept**2, self.steps * kept + 1
            for place, root in enumerate(roots):
                self.errors[place].fade(kept)
                self.roots[place] = self.roots[place] * kept + root
                self.levels[place] = self.levels[place] * kept + root * root


def period_s(lead_s: float) -> int:
    return max(int(lead_s / PERIODS_A_LEAD), 2)
