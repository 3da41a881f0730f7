"""All revisions' windows. A fixed number of array operations says which of them need a step."""

import math

import numpy as np

from decider.counting.averages import REPORT_STALE_AFTER_S, Averages
from decider.counting.next_change import NextChange
from decider.counting.spec import Spec
from decider.load.columns import Array, Columns, Rows, column
from decider.load.windows import Windows


class _Ticks(Columns):
    """The last tick's result."""

    at = column(-math.inf)
    stable = column(0.0)
    panic = column(0.0)
    has_data = column(False)


class _NextChanges(Columns):
    """Fields of each row's last `NextChange`. An unused row is never due."""

    at = column(math.inf)
    stable_low = column(-math.inf)
    stable_high = column(math.inf)
    panic_low = column(-math.inf)
    panic_high = column(math.inf)
    has_data = column(False)
    reported = column(False)
    on_idle = column(False)


class LoadTable:
    """`now` is in seconds and never goes back. There may be one time for all the rows, or one for each."""

    def __init__(self) -> None:
        self.windows, self._ticks, self._next = Windows(), _Ticks(), _NextChanges()
        self._parts: tuple[Columns, ...] = self.windows, self._ticks, self._next
        self._size = 0
        self._spare_rows: list[int] = []

    @property
    def all_rows(self) -> slice:
        return slice(0, self._size)

    def add(self, spec: Spec) -> int:
        if self._spare_rows:
            row = self._spare_rows.pop()
        else:
            row, self._size = self._size, self._size + 1
            if row == len(self._ticks.at):
                for part in self._parts:
                    part.grow(max(row, 16))
        self.configure(row, spec)
        return row

    def configure(self, row: int, spec: Spec) -> None:
        self.windows.configure(row, spec.stable_window_s, spec.panic_window_s, weighted=spec.weighted)

    def remove(self, row: int) -> None:
        for part in self._parts:
            part.reset(row)
        self._spare_rows.append(row)

    def clear(self, row: int) -> None:
        """Forget a row's load."""
        self.windows.clear(row)
        self._ticks.stable[row] = self._ticks.panic[row] = self._ticks.has_data[row] = 0

    def tick(self, rows: Rows, now: float | Array) -> None:
        """Average the windows: every TICK_S, and at once when load arrives for a revision that had none."""
        ticks = self._ticks
        ticks.at[rows] = now
        ticks.stable[rows], ticks.panic[rows], ticks.has_data[rows] = self.windows.averages(
            rows, np.floor(now).astype(np.int64)
        )

    def averages(self, row: int) -> Averages:
        return Averages(*[each.item(row) for each in self._averages_columns()])

    def averages_of(self, rows: Rows) -> list[Averages]:
        return list(map(Averages, *[each[rows].tolist() for each in self._averages_columns()]))

    def expect(self, row: int, change: NextChange) -> None:
        """Say what makes this row due."""
        for name in self._next.blanks:
            getattr(self._next, name)[row] = getattr(change, name)

    def due(self, now: float) -> list[int]:
        """The rows that need a step. Each stays due until `expect` is called for it."""
        ticks, expected, windows = self._ticks, self._next, self.windows
        reported = ticks.has_data & (now - windows.last_second <= REPORT_STALE_AFTER_S)
        due = (
            (expected.at <= now)
            | (ticks.stable <= expected.stable_low)
            | (ticks.stable > expected.stable_high)
            | (ticks.panic <= expected.panic_low)
            | (ticks.panic > expected.panic_high)
            | (ticks.has_data != expected.has_data)
            | (reported != expected.reported)
            | (expected.on_idle & (windows.latest == 0))
        )
        rows: list[int] = np.flatnonzero(due).tolist()
        return rows

    def _averages_columns(self) -> tuple[Array, ...]:
        ticks = self._ticks
        return ticks.at, ticks.stable, ticks.panic, ticks.has_data, self.windows.last_second, self.windows.latest
