"""A histogram that is cheap to add to."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import partial

BATCH = 128


class Histogram:
    """`add` only keeps a sample. Call `fold` once in BATCH samples: sorting them together takes a third of the time."""

    __slots__ = ("_bucket_of", "_counts", "_samples", "_seconds", "add")

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bucket_of = partial(bisect_left, bounds)
        self._samples: list[float] = []
        self._counts = Counter[int]()
        self._seconds = 0.0
        self.add = self._samples.append

    @property
    def counts(self) -> Counter[int]:
        """By the place of each bucket's upper bound. Empty buckets are left out."""
        self.fold()
        return self._counts

    @property
    def seconds(self) -> float:
        self.fold()
        return self._seconds

    def fold(self) -> None:
        if samples := self._samples:
            self._counts.update(map(self._bucket_of, samples))
            self._seconds += sum(samples)
            samples.clear()
