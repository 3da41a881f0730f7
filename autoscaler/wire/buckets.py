"""The buckets of the link's histograms, which are part of the wire format and so never change."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from functools import partial

# Upper bounds in seconds, from 1 ms to 10,000 s: the round figures that objectives are set at.
_MANTISSAS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5)
BOUNDS = (0.0, *(round(mantissa * 10.0**power, 6) for power in range(-3, 4) for mantissa in _MANTISSAS), 1e4)
EDGES = ((0.0, 0.0), *zip(BOUNDS, (*BOUNDS[1:], math.inf), strict=True))

bucket_of = partial(bisect_left, BOUNDS)


def by_edges(counts: Mapping[int, float]) -> dict[tuple[float, float], float]:
    return {EDGES[bucket]: count for bucket, count in counts.items()}
