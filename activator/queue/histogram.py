"""A histogram that is cheap to add to."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import partial

BATCH = 128


class Histogram:
    """Samples are sorted into buckets in batches, which takes a third of the time."""

    __slots__ = ("_bucket_of", "_counts", "_samples", "_seconds")

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bucket_of = partial(bisect_left, bounds)
        self._samples: list[float] = []
        self._counts = Counter[int]()
        self._seconds = 0.0

    def add(self, seconds: float) -> None:
        self._samples.append(seconds)
        if len(self._samples) >= BATCH:
            self._fold()

    @property
    def counts(self) -> Counter[int]:
        """By the place of each bucket's upper bound. Empty buckets are left out."""
        self._fold()
        return self._counts

    @property
    def seconds(self) -> float:
        self._fold()
        return self._seconds

    def _fold(self) -> None:
        if samples := self._samples:
            self._counts.update(map(self._bucket_of, samples))
            self._seconds += sum(samples)
            samples.clear()
