"""From a file to a trace, with the lines that say how it was understood."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from autoscaler.kube.durations import format_duration
from autoscaler.policy.settings.faults import quote
from autoscaler.tools.traces import timing, titles
from autoscaler.tools.traces.files import open_sheet
from autoscaler.tools.traces.layout import Hints, Layout, choose
from autoscaler.tools.traces.rates import whole_requests
from autoscaler.tools.traces.sheet import Sheet
from autoscaler.tools.traces.timing import UNIT_WORDS
from autoscaler.tools.traces.titles import Column
from autoscaler.tools.traces.trace import DAY_S, LONGEST_SPAN_S, UNNAMED, Service, Trace, TraceError
from autoscaler.tools.traces.values import Values, read_values
from decider.load.columns import Array
from decider.plugins.answers import one_line
from decider.text import counted

SAMPLED_ROWS = 200
# With no unit, a median duration above this is more likely milliseconds than seconds.
MOST_ASSUMED_SECONDS = 10
NO_HINTS = Hints()


def read_trace(path: Path, default_duration_s: float, hints: Hints = NO_HINTS) -> Trace:
    with open_sheet(path, hints.time_column) as sheet:
        sample = list(islice(sheet.rows, SAMPLED_ROWS))
        if not sample:
            raise TraceError(f"{path} has a header and no rows")
        layout = choose(path, sheet.columns, [row for _, row in sample], hints)
        unit = layout.duration and _duration_unit(layout.duration, sheet, hints)
        values = read_values(path, sheet._replace(rows=chain(sample, sheet.rows)), layout, titles.UNITS_S[unit or "s"])
    reading = _Reading(path, layout, values, hints)
    durations = reading.durations(unit, default_duration_s)
    times, interval_s = reading.times(durations), 60
    if layout.loads:
        times = np.round(times)
        interval_s = reading.interval(times, sheet.interval_s)
    else:
        reading.check_rows_are_requests(times)
    origin = 0.0 if times.min() < DAY_S else float(times.min() // 60 * 60)
    times = np.maximum(times - origin, 0)
    gap_ends = times + np.nan_to_num(values.columns[layout.gap]) if layout.gap else times
    span_s = max(float(times.max()) + interval_s * bool(layout.loads), float(gap_ends.max()))
    if span_s > LONGEST_SPAN_S or origin + span_s > 2**33:
        raise TraceError(
            f"{path} spans or reaches beyond what replay takes, 400 days up to the year 2242; "
            "if its times are not seconds, pass --time-unit"
        )
    services = sorted(_services(layout, values, times, durations, gap_ends, interval_s), key=lambda each: each.name)
    return Trace(tuple(services), origin, span_s, (*reading.lines(services, span_s), *sheet.notes))


def _duration_unit(column: Column, sheet: Sheet, hints: Hints) -> str | None:
    of_server = sheet.duration_unit if column.key == "duration" else None
    in_title = titles.DURATIONS.get(column.key) or titles.mean_duration_unit(column.title)
    return hints.duration_unit or of_server or in_title or ("ms" if column.key.endswith("ms") else None)


def _services(
    layout: Layout, values: Values, times: Array, durations: Array, gap_ends: Array, interval_s: int
) -> Iterator[Service]:
    order = np.lexsort((durations, times, values.owners))
    parts = np.split(order, np.flatnonzero(np.diff(values.owners[order])) + 1)
    for name, rows in zip(values.names, parts, strict=True):
        if not layout.loads:
            yield Service(name or UNNAMED, times[rows], durations[rows])
        missing = rows[gap_ends[rows] > times[rows]]
        gaps = _merged(times[missing], gap_ends[missing])
        for column, per_s in layout.loads.items():
            load = np.nan_to_num(values.columns[column][rows])
            counts = whole_requests(load * interval_s / per_s) if per_s else load.astype(np.int64)
            full_name = "/".join(filter(None, (name, one_line(column.title) * (len(layout.loads) > 1))))
            yield Service(full_name or UNNAMED, times[rows], durations[rows], counts, interval_s, gaps)


def _merged(starts: Array, ends: Array) -> tuple[tuple[float, float], ...]:
    merged: list[tuple[float, float]] = []
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return tuple(merged)


class _Reading:
    """Settles what the file leaves open, and keeps a line on each choice."""

    def __init__(self, path: Path, layout: Layout, values: Values, hints: Hints) -> None:
        self._path, self._layout, self._values, self._hints = path, layout, values, hints
        self._choices = dict.fromkeys(("Time", "Requests", "Duration", "Function"), "")
        self._doubts: list[str] = []

    def durations(self, unit: str | None, default_s: float) -> Array:
        if not (column := self._layout.duration):
            self._choices["Duration"] = f"no column, so {format_duration(default_s)} each (--duration)"
            return np.full(len(self._values.owners), default_s)
        durations = self._values.columns[column]
        given = durations[durations > 0]
        has_units = column in self._values.in_seconds
        if not (unit or has_units) and len(given) and (median := np.median(given)) > MOST_ASSUMED_SECONDS:
            raise TraceError(
                f"{self._path}: {quote(column.title)} is usually {median:g}, and has no unit; "
                "pass --duration-unit ms or --duration-unit s, or leave it out with --ignore-column"
            )
        words = "its cells' units" if has_units else UNIT_WORDS[unit or "s"]
        typical = f", usually {np.median(given):.3g}s" if len(given) else ""
        self._choices["Duration"] = f"{quote(column.title)}, in {words}{typical}"
        return np.where(np.isnan(durations), default_s, durations)

    def times(self, durations: Array) -> Array:
        layout, hints = self._layout, self._hints
        times, words = self._values.columns[layout.time], "dates, in UTC unless they give a zone"
        if layout.time not in self._values.in_seconds:
            unit = hints.time_unit or timing.time_unit(self._path, layout.time, times, are_sums=bool(layout.loads))
            times, words = timing.in_seconds(times, unit), UNIT_WORDS[unit]
        is_end = not layout.loads and (
            layout.time.key in titles.ENDS if hints.time_is_end is None else hints.time_is_end
        )
        self._choices["Time"] = f"{quote(layout.time.title)}, as {words}{'; it is when a request ended' * is_end}"
        return times - durations if is_end else times

    def interval(self, times: Array, stated_s: int | None) -> int:
        loads = self._layout.loads
        interval_s, doubt = timing.interval_of(
            self._path, times, self._values.owners, self._hints.interval_s or stated_s, are_rates=any(loads.values())
        )
        kinds = (
            f"{quote(column.title)}, {f'a rate per {format_duration(per_s)}' if per_s else 'a count'}"
            for column, per_s in islice(loads.items(), 5)
        )
        more = f" and {len(loads) - 5} more" if len(loads) > 5 else ""
        self._choices["Requests"] = f"{'; '.join(kinds)}{more}; a row covers {format_duration(interval_s)}"
        self._doubts += filter(None, [doubt])
        if empty := sum(int(np.isnan(self._values.columns[column]).sum()) for column in loads):
            self._doubts.append(f"Rates with no value, read as no requests: {empty:,}")
        return interval_s

    def check_rows_are_requests(self, times: Array) -> None:
        """Evenly spaced rows beside unexplained numbers are more likely a chart's points."""
        layout = self._layout
        self._choices["Requests"] = "one in each row"
        if self._hints.interval_s:
            raise TraceError(
                f"--step is for rows that sum requests, and {self._path} has no count or rate that is known by its "
                "title; name it with --count-column or --rate-column"
            )
        unexplained = [each for each in layout.unused if titles.may_be_traffic(each)]
        if (
            layout.duration
            or not unexplained
            or layout.time.key in (*titles.STARTS, *titles.ENDS, "arrival", "arrivals")
        ):
            return
        apart = np.diff(np.unique(np.round(times, 3)))
        if len(apart) > 1 and apart.min() >= 1 and np.mean(apart == apart.min()) > 0.5:
            title = quote(unexplained[0].title)
            if re.fullmatch(r"[\w:]+_(total|count)(\{.*)?", unexplained[0].title):
                raise TraceError(f"{self._path}: {title} looks like a counter, which only rises; export its rate()")
            raise TraceError(
                f"{self._path} has a row every {format_duration(apart.min())}, so {title} may be its load; pass "
                f"--rate-column {title} for requests a second, --count-column for requests in a row, "
                "--duration-column, or --ignore-column if each row is one request"
            )

    def lines(self, services: list[Service], span_s: float) -> Iterator[str]:
        layout, requests = self._layout, sum(each.requests for each in services)
        size = f"{counted(requests, 'request')} to {counted(len(services), 'function')}"
        yield f"Read {self._path.name} as {size} over {format_duration(round(span_s))}."
        parts = [*(quote(each.title) for each in layout.service), *["the column's title"] * (len(layout.loads) > 1)]
        self._choices["Function"] = " and ".join(parts) or "no column, so all rows are of one"
        yield from (f"  {role}: {choice}" for role, choice in self._choices.items())
        if layout.unused:
            names = ", ".join(quote(each.title) for each in layout.unused)
            yield f"Numbers not used: {names}. To use one, pass --count-column, --rate-column or --duration-column."
        if with_gaps := [each for each in services if each.gaps]:
            longest = format_duration(max(sum(end - start for start, end in each.gaps) for each in with_gaps))
            yield f"Functions with gaps: {len(with_gaps):,}, of up to {longest} in all. The figures leave them out."
        yield from self._doubts
