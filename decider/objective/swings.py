"""Bounds on a forecast, from how high the load has been and how suddenly it has moved.

A forecast's errors are mostly small, so they say little of the rare jump that makes most of the late requests. Load
that has fallen suddenly may come back as suddenly, mostly to where it has been. So room is kept near the peak while the
load is low, and little is added to a load that is at its peak. All distances are between square roots.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

# The next rise may be this many times the largest fall, less the standard deviations of that which chance explains.
NEXT_RISE, BY_CHANCE = 4.5, 2.0
# The room above the peak: always, for the square of the largest jump, and while little has been seen.
OVER_PEAK, OVER_PEAK_BY_JUMP, OVER_PEAK_AT_FIRST = 0.35, 0.06, 0.4
AT_FIRST_S = 1500
# The least room above a load that is rising past its peak; and the most that a fall alone calls for above the peak.
OVER_TREND, RETURN_OVER_PEAK = 0.7, 0.5
# The distances above suit the 99th percentile, and are scaled for others.
_USUAL = NormalDist().inv_cdf(0.99)


class Swings(NamedTuple):
    level: float
    trend: float
    peak: float
    # The largest move within a start time, the largest down, and the standard deviation of one under steady load.
    jump: float
    fall: float
    chance: float
    seen_s: float

    def bounds(self, allowed: float, exposure: float) -> tuple[float, float]:
        """The least and the most slots. `exposure`, from 0 to 1, is how much one jump would endanger the objective."""
        scale, unseen = NormalDist().inv_cdf(1 - allowed) / _USUAL, math.exp(-self.seen_s / AT_FIRST_S)
        over_peak = OVER_PEAK + OVER_PEAK_BY_JUMP * self.jump**2 + OVER_PEAK_AT_FIRST * unseen
        most = max(self.peak + scale * over_peak, self.trend + scale * OVER_TREND)
        rise = NEXT_RISE * max(self.fall - BY_CHANCE * self.chance, 0)
        least = min(self.level + scale * exposure * rise, self.peak + scale * exposure * RETURN_OVER_PEAK)
        return least**2, most**2
