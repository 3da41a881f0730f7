"""The scale-down delay: the largest count of the last so many seconds."""

import math
from collections import deque

import numpy as np

from decider.counting.columns import Array, Columns, Rows, chosen, column

SLOT_S = 2


class Delay(Columns):
    """Only a row whose count has just fallen, or whose peak has just expired, costs any work of its own."""

    slots = column(0.0)
    latest = column(0.0)
    latest_slot = column(0.0)
    peak = column(0.0)
    peak_ends = column(math.inf)

    def __init__(self) -> None:
        super().__init__()
        # Earlier counts as (count, last slot seen), falling from the oldest to the newest.
        self._earlier: dict[int, deque[tuple[float, float]]] = {}

    def configure(self, row: int, delay_s: float) -> None:
        self.slots[row] = math.ceil(delay_s / SLOT_S)
        if delay_s:
            self._publish(row)
        else:
            self.clear(row)

    def reset(self, row: int) -> None:
        self.clear(row)
        super().reset(row)

    def clear(self, row: int) -> None:
        self._earlier.pop(row, None)
        self.latest[row] = 0
        self._publish(row)

    def earlier(self, row: int) -> list[tuple[int, int]]:
        """The counts above the latest that still stand, highest first, and when each was last asked for."""
        return [
            (int(count), int(slot * SLOT_S)) for count, slot in self._earlier.get(row, ()) if count > self.latest[row]
        ]

    def restore(self, row: int, earlier: list[tuple[int, float]]) -> None:
        if self.slots[row]:
            self._earlier[row] = deque((count, at // SLOT_S) for count, at in earlier)
            self._publish(row)

    def apply(self, rows: Rows, counts: Array, now: float | Array) -> Array:
        delayed = self.slots[rows] > 0
        if not delayed.any():
            return counts
        for row in chosen(rows, delayed & (counts < self.latest[rows])).tolist():
            self._remember(row)
        self.latest[rows], self.latest_slot[rows] = counts * delayed, now // SLOT_S
        for row in chosen(rows, self.peak_ends[rows] <= self.latest_slot[rows]).tolist():
            earlier = self._earlier[row]
            while earlier and earlier[0][1] + self.slots[row] <= self.latest_slot[row]:
                earlier.popleft()
            self._publish(row)
        held: Array = np.maximum(counts, self.peak[rows])
        return held

    def _remember(self, row: int) -> None:
        earlier = self._earlier.setdefault(row, deque())
        while earlier and earlier[-1][0] <= self.latest[row]:
            earlier.pop()
        earlier.append((self.latest[row], self.latest_slot[row]))
        self._publish(row)

    def _publish(self, row: int) -> None:
        earlier = self._earlier.get(row)
        count, slot = earlier[0] if earlier else (0, math.inf)
        self.peak[row], self.peak_ends[row] = count, slot + self.slots[row]
