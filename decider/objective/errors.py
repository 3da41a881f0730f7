"""How far a series rose above a forecast of it, and how far it may. All errors are between square roots."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

# What Poisson arrivals alone give the root of the busy slots is 0.25, and waiting takes a little of that away.
# This much of the variance needs no samples to be known.
RANDOM_VARIANCE = 0.2
MOST_SKEW = 4
FEWEST_SAMPLES = 4


class Deviations(NamedTuple):
    """The standard deviations that are exceeded with some risk: were the spread known, and when it is estimated."""

    normal: float
    student: float


def deviations(risk: float, samples: float) -> Deviations:
    normal, freedom = NormalDist().inv_cdf(1 - risk), max(samples, FEWEST_SAMPLES) - 1
    # The first terms of the series for Student's t.
    student = normal + (normal**3 + normal) / (4 * freedom) + (5 * normal**5 + 16 * normal**3) / (96 * freedom**2)
    return Deviations(normal, student * math.sqrt(1 + 1 / (freedom + 1)))


@dataclass(slots=True)
class Errors:
    """Fading sums over requests, of the error's first three powers."""

    first: float = 0.0
    second: float = 0.0
    third: float = 0.0

    def add(self, error: float, requests: float) -> None:
        self.first += (weighted := requests * error)
        self.second += weighted * error
        self.third += weighted * error * error

    def fade(self, kept: float) -> None:
        self.first, self.second, self.third = self.first * kept, self.second * kept, self.third * kept

    def quantile(self, requests: float, far: Deviations, least_spread: float) -> float:
        """`least_spread` is assumed beyond what chance explains, however alike the samples have been."""
        mean, square = self.first / requests, self.second / requests
        variance = max(square - mean * mean, 1e-6)
        skew = (self.third / requests - 3 * mean * square + 2 * mean**3) / variance**1.5
        # Skewed errors reach further, by Cornish and Fisher's term.
        skewed = far.normal + max(far.normal**2 - 1, 0) * min(max(skew, 0), MOST_SKEW) / 6
        random = min(variance, RANDOM_VARIANCE)
        other = max(variance - random, least_spread**2)
        return mean + math.sqrt(random * skewed**2 + other * max(skewed, far.student) ** 2)
