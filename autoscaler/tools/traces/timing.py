"""What a column of times means: its unit, and for sums of requests, how long a row covers."""

from pathlib import Path

import numpy as np

from autoscaler.kube.durations import format_duration
from autoscaler.policy.settings.faults import quote
from autoscaler.tools.traces.titles import UNITS_S, Column
from autoscaler.tools.traces.trace import DAY_S, LONGEST_INTERVAL_S, LONGEST_SPAN_S, TraceError
from decider.load.columns import Array

UNIT_WORDS = {
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
    "min": "minutes",
    "serial": "a spreadsheet's date serials",
}
_UNITS_IN_TITLES = {"minute": "min"} | dict.fromkeys(("starts", "times", "ends"), "s")
# A spreadsheet counts days. These days are the start of 1970, and of the years 2000 and 2050.
SERIAL_AT_UNIX_ZERO, LIKELY_SERIALS = 25_569, (36_526, 54_789)
# Few traces are this many seconds long, and many are this many days.
LONGEST_PLAIN_SERIAL_SPAN = 31
# Unix times since 1973 in each unit. As seconds they would be after the year 5000.
_SMALLEST_EPOCHS = {"ns": 1e17, "us": 1e14, "ms": 1e11}
# Fewer rows may fit a coarser interval by chance.
FEWEST_ROWS_TO_SUGGEST = 3


def time_unit(path: Path, column: Column, times: Array, *, are_sums: bool) -> str:
    """The unit of times that are plain numbers."""
    first, last = float(times.min()), float(times.max())
    if unit := _UNITS_IN_TITLES.get(column.key) or ("ms" if column.key.endswith("ms") else None):
        return unit
    if unit := next((unit for unit, smallest in _SMALLEST_EPOCHS.items() if first >= smallest), None):
        return unit
    if first < LIKELY_SERIALS[0] or last > LIKELY_SERIALS[1] or last - first > LONGEST_SPAN_S / DAY_S:
        return "s"
    has_fractions = bool(np.any(times % 1))
    if "date" in column.key or (has_fractions and (are_sums or last - first <= LONGEST_PLAIN_SERIAL_SPAN)):
        return "serial"
    if not has_fractions:
        return "s"
    raise TraceError(
        f"{path}: {quote(column.title)} runs from {first:g} to {last:g}, which may be seconds or a spreadsheet's "
        "dates; pass --time-unit s or --time-unit serial"
    )


def in_seconds(times: Array, unit: str) -> Array:
    if unit == "serial":
        # A day's fraction is seldom saved to less than a millisecond.
        unix: Array = np.round((times - SERIAL_AT_UNIX_ZERO) * DAY_S, 3)
        return unix
    seconds: Array = times * 60 if unit == "min" else times / round(1 / UNITS_S[unit])
    return seconds


def interval_of(path: Path, times: Array, owners: Array, given_s: int | None, *, are_rates: bool) -> tuple[int, str]:
    """The seconds that a row covers, and a note if that is in doubt. `times` are whole seconds."""
    order = np.lexsort((times, owners))
    apart = np.diff(times[order]).astype(np.int64)[np.diff(owners[order]) == 0]
    apart = apart[apart > 0]
    if given_s:
        if len(apart) and (median := float(np.median(apart))) < 0.9 * given_s:
            raise TraceError(f"{path} has rows {_length(median)} apart, which is less than its step; correct --step")
        return given_s, ""
    if not len(apart):
        return 60, ""
    fits = int(np.gcd.reduce(apart))
    # A count is of one minute even if its rows are further apart, as a timer's are. A rate holds until the next row.
    if fits % 60 == 0 and not are_rates:
        if not (60 < fits <= LONGEST_INTERVAL_S and len(apart) + 1 >= FEWEST_ROWS_TO_SUGGEST):
            return 60, ""
        return 60, (
            f"Every row fits a step of {_length(fits)}, and is read as one busy minute, as for a timer. "
            f"If a row sums all {_length(fits)}, pass --step {_length(fits)}."
        )
    if fits > LONGEST_INTERVAL_S:
        raise TraceError(f"{path} has rows {_length(fits)} apart; export it with a step of 1h or less")
    if fits < apart.min() or (2 * fits < np.median(apart) and np.mean(apart % 60 == 0) > 0.5):
        raise TraceError(
            f"{path} sums requests, and its rows keep to no step: most are about {_length(float(np.median(apart)))} "
            "apart; pass --step with the time that a row covers"
        )
    return fits, ""


def _length(seconds: float) -> str:
    return format_duration(round(seconds))
