"""Each revision's load by the second, and its averages over the stable and the panic window.

A row keeps running totals in a ring, so that a linear average costs one subtraction whatever the window's length.
The totals are fixed-point integers: differences stay exact even when they wrap, and no load reads as exactly zero.
"""

from collections import defaultdict

import numpy as np

from decider.load.columns import Array, Columns, Rows, chosen, column

UNIT = 2.0**30
# Keeps an hour's total within 63 bits.
LARGEST_LOAD = 2e6
NEVER = -(2**40)
# The weight of the newest measurement in a running estimate.
SMOOTHING = 0.3


def smoothed(estimate: float | None, measured: float) -> float:
    return measured if estimate is None else estimate + SMOOTHING * (measured - estimate)


class Windows(Columns):
    stable_s = column(1)
    panic_s = column(1)
    weighted = column(False)
    ring_start = column(-1)
    last_second = column(NEVER)
    # The first second of the present run of reports; a gap as long as a window starts a new run for that window.
    stable_first = column(NEVER)
    panic_first = column(NEVER)
    total = column(0)
    latest = column(0.0)

    def __init__(self) -> None:
        super().__init__()
        self._totals = np.zeros(1, np.int64)
        self._used = 0
        self._spare_rings: defaultdict[int, list[int]] = defaultdict(list)

    def configure(self, row: int, stable_s: int, panic_s: int, *, weighted: bool) -> None:
        """Set a row's windows, keeping as much of its history as fits."""
        self.panic_s[row], self.weighted[row] = min(panic_s, stable_s), weighted
        if self.ring_start[row] >= 0 and self.stable_s[row] == stable_s:
            return
        last = self.last_second[row]
        seconds = np.arange(last - min(self.stable_s[row], stable_s), last + 1)
        kept = self._totals[self._places(row, seconds)]
        self._free_ring(row)
        self.ring_start[row], self.stable_s[row] = self._take_ring(stable_s + 1), stable_s
        self._totals[self._places(row, seconds)] = kept
        for first in (self.stable_first, self.panic_first):
            first[row] = max(first[row], seconds[1])

    def reset(self, row: int) -> None:
        self._free_ring(row)
        super().reset(row)

    def clear(self, rows: Rows | int) -> None:
        self.last_second[rows] = self.stable_first[rows] = self.panic_first[rows] = NEVER
        self.latest[rows] = 0

    def record(self, rows: Rows, loads: Array, second: int | Array) -> None:
        """Add to each row's load in `second`. A report for an earlier second joins the latest one."""
        last = self.last_second[rows]
        seconds = np.maximum(last, second)
        gap = seconds - last
        if np.count_nonzero(skipped := gap > 1):
            self._skip(chosen(rows, skipped), seconds[skipped])
        loads = np.minimum(loads, LARGEST_LOAD)
        self.latest[rows] = self.latest[rows] * (gap == 0) + loads
        self.total[rows] += np.rint(loads * UNIT).astype(np.int64)
        self._totals[self._places(rows, seconds)] = self.total[rows]
        self.last_second[rows] = seconds
        if np.count_nonzero(restarted := gap >= self.panic_s[rows]):
            self.panic_first[chosen(rows, restarted)] = seconds[restarted]

    def record_stretch(self, rows: Array, loads: Array, second: Array, lengths: Array) -> None:
        """As a report in each of the `lengths` seconds up to `second`. `loads` has the last window and one."""
        first = second - lengths + 1
        self.record(rows, np.zeros(len(rows)), first)
        seconds = second[:, None] + np.arange(1 - loads.shape[1], 1)
        kept = seconds >= np.maximum(first, second - self.stable_s[rows])[:, None]
        amounts = np.rint(np.minimum(loads, LARGEST_LOAD) * UNIT).astype(np.int64) * kept
        totals = self.total[rows][:, None] + amounts.cumsum(axis=1)
        self._totals[self._places(rows[:, None], seconds)[kept]] = totals[kept]
        self.total[rows], self.latest[rows], self.last_second[rows] = totals[:, -1], amounts[:, -1] / UNIT, second

    def averages(self, rows: Rows, second: int | Array) -> tuple[Array, Array, Array]:
        """Return (stable average, panic average, whether the stable window holds any report)."""
        last = self.last_second[rows]
        now = np.maximum(last, second)
        stable_s = self.stable_s[rows]
        stable = self._average(rows, now=now, last=last, length=stable_s, first=self.stable_first[rows])
        panic = self._average(rows, now=now, last=last, length=self.panic_s[rows], first=self.panic_first[rows])
        return stable, panic, now - last <= stable_s

    def history(self, row: int, second: int) -> tuple[float, ...]:
        """The load in each second of the stable window that has been reported, oldest first."""
        last, length, start = self.last_second.item(row), self.stable_s.item(row), self.ring_start.item(row)
        count = last - max(second - length, last - length, self.stable_first.item(row) - 1)
        if last == NEVER or count <= 0:
            return ()
        ring, end = self._totals[start : start + length + 1], last % (length + 1) + 1
        if ring.item(end - 1) == ring.item(end - 1 - count):
            return (0.0,) * int(count)
        totals = ring[end - count - 1 : end] if count < end else np.concatenate((ring[end - count - 1 :], ring[:end]))
        return tuple(((totals[1:] - totals[:-1]) / UNIT).tolist())

    def _average(self, rows: Rows, *, now: Array, last: Array, length: Array, first: Array) -> Array:
        before = np.minimum(np.maximum(now - length, first - 1), last)
        sums = (self.total[rows] - self._totals[self._places(rows, before)]) * (last > before) / UNIT
        # Knative rounds to six decimals, and a count at the edge of a pod depends on it.
        averages: Array = np.floor(sums / np.maximum(last - before, 1) * 1e6 + 0.5) / 1e6
        if np.count_nonzero(is_weighted := self.weighted[rows]):
            weighted = is_weighted & (sums > 0)
            for seconds in np.unique(length[weighted]):
                alike = weighted & (length == seconds)
                averages[alike] = self._weighted(chosen(rows, alike), now[alike], before[alike], int(seconds))
        return averages

    def _weighted(self, rows: Array, now: Array, before: Array, length: int) -> Array:
        smoothing = max(0.2, 1 - 0.0001 ** (1 / length))
        last = self.last_second[rows]
        newest_first = np.maximum(last[:, None] - np.arange(length + 1), before[:, None])
        loads = -np.diff(self._totals[self._places(rows[:, None], newest_first)], axis=1) / UNIT
        factors = np.full(loads.shape, 1 - smoothing)
        factors[:, 0] = smoothing * (1 - smoothing) ** (now - last)
        # Summed in order, newest first: steady load lands within rounding error of a pod's edge.
        weighted: Array = np.cumsum(loads * np.cumprod(factors, axis=1), axis=1)[:, -1]
        return weighted

    def _skip(self, rows: Array, seconds: Array) -> None:
        """Carry the total over seconds with no report, or begin a new run after a whole window of them."""
        gap = seconds - self.last_second[rows]
        restarted = gap >= self.stable_s[rows]
        self.stable_first[rows[restarted]] = seconds[restarted]
        counts = np.where(restarted, 1, gap - 1)
        back = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts) + 1
        each = np.repeat(rows, counts)
        self._totals[self._places(each, np.repeat(seconds, counts) - back)] = self.total[each]

    def _places(self, rows: Rows | int, seconds: Array) -> Array:
        places: Array = self.ring_start[rows] + seconds % (self.stable_s[rows] + 1)
        return places

    def _take_ring(self, size: int) -> int:
        if self._spare_rings[size]:
            return self._spare_rings[size].pop()
        start, self._used = self._used, self._used + size
        if self._used > len(self._totals):
            self._totals = np.append(self._totals, np.zeros(self._used, np.int64))
        return start

    def _free_ring(self, row: int) -> None:
        if self.ring_start[row] >= 0:
            self._spare_rings[int(self.stable_s[row]) + 1].append(int(self.ring_start[row]))
