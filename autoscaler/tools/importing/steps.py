"""The range that is imported, as numbered steps. Step 0 covers the first `step_s` seconds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from decider.load.columns import Array

# Prometheus itself takes a sample to hold for this long, so a shorter hole is a slow scrape and no gap.
LOOKBACK_S = 300
# Prometheus refuses more than 11,000.
STEPS_IN_A_PAGE = 1440


class Steps(NamedTuple):
    start: int
    step_s: int
    length: int

    @property
    def lookback(self) -> int:
        return -(-LOOKBACK_S // self.step_s)

    def end_of(self, step: int) -> int:
        return self.start + (step + 1) * self.step_s

    def pages(self, first: int = 0) -> Iterator[range]:
        for begin in range(first, self.length, STEPS_IN_A_PAGE):
            yield range(begin, min(begin + STEPS_IN_A_PAGE, self.length))

    def near(self, marked: Array) -> Array:
        """The steps within the lookback of a marked one."""
        totals, places = np.append(0, np.cumsum(marked)), np.arange(self.length)
        later, earlier = np.minimum(places + self.lookback + 1, self.length), np.maximum(places - self.lookback, 0)
        near: Array = totals[later] > totals[earlier]
        return near

    def without_short_holes(self, marked: Array) -> Array:
        filled = marked.copy()
        for first, end in stretches(~marked):
            filled[first:end] = (end - first) * self.step_s < LOOKBACK_S
        return filled


def stretches(marked: Array) -> list[tuple[int, int]]:
    """The first step of each run of marked ones, and the step after its last."""
    edges = np.flatnonzero(np.diff(marked.astype(np.int8), prepend=0, append=0)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
