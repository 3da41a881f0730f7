"""Which column holds what: as the user says, or else as the titles do."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from autoscaler.policy.settings.faults import quote, suggestion
from autoscaler.tools.traces import titles
from autoscaler.tools.traces.cells import is_date
from autoscaler.tools.traces.titles import Column
from autoscaler.tools.traces.trace import TraceError

_NUMBER = re.compile(r"[0-9.,][0-9.,\s'e+-]*(?:[a-z\u00b5\u03bc/%]{1,8})?", re.I)


@dataclass(frozen=True, slots=True)
class Hints:
    """The flags that say how to read a file."""

    time_column: str | None = None
    count_columns: Sequence[str] = ()
    rate_columns: Sequence[str] = ()
    duration_column: str | None = None
    service_columns: Sequence[str] = ()
    ignored_columns: Sequence[str] = ()
    time_unit: str | None = None
    time_is_end: bool | None = None
    duration_unit: str | None = None
    rate_per_s: float | None = None
    interval_s: int | None = None


@dataclass(frozen=True, slots=True)
class Layout:
    time: Column
    # The date, where `time` has only the time of day.
    day: Column | None
    # For each column, the seconds that it counts requests over, or None for its row's. Empty if a row is a request.
    loads: dict[Column, float | None]
    duration: Column | None
    # These columns together name the Service.
    service: list[Column]
    gap: Column | None
    # Columns of numbers that nothing is read from.
    unused: list[Column]


def choose(path: Path, columns: list[Column], sample: list[list[str]], hints: Hints) -> Layout:
    spare = _Spare(path, columns)
    # What the user names is taken first, so that no guess takes it away.
    spare.given("--ignore-column", hints.ignored_columns)
    time = spare.given("--time-column", filter(None, [hints.time_column]))
    counts = spare.given("--count-column", hints.count_columns)
    rates = spare.given("--rate-column", hints.rate_columns)
    duration = spare.given("--duration-column", filter(None, [hints.duration_column]))
    service = spare.given("--function-column", hints.service_columns)

    # Beside a real timestamp, a `time` of plain numbers is something else, such as a duration.
    dated = {each.key for each in spare.columns if each.key != "date" and _is_calendar(sample[0][each.place])}
    names = [name for name in titles.TIMES if name != "time" or name in dated or dated.isdisjoint(titles.TIMES)]
    if not (time := time or spare.named(names)):
        raise TraceError(f"{path} has no time among {_listed(columns)}; name it with --time-column")
    if not (counts or rates or (counts := spare.named(titles.COUNTS))):
        rates = spare.take([each for each in spare.columns if titles.rate_per_s(each.title)])
    numeric = [each for each in spare.columns if _has_numbers(each, sample)]
    if not duration:
        # A column such as `request_time` may hold a date instead.
        keys = {each.key for each in numeric}
        duration = spare.named(name for name in titles.DURATIONS if name in keys or "duration" in name)
    duration = duration or spare.take([each for each in numeric if titles.mean_duration_unit(each.title)][:1])
    if not service and (service := spare.named((*titles.SERVICES, *titles.COLLECTED_SERVICES))):
        # A name is unique only within these.
        service = spare.named(titles.NAMESPACES) + spare.named(["app"] * (service[0].key == "func")) + service
    if time[0].key == "minute" and not (counts or rates):
        raise TraceError(
            f"{path} has the column 'minute' and no count; add a column called count, or pass --count-column"
        )
    day, gap = spare.named(["date"]), spare.named([titles.GAP] * bool(counts))
    return Layout(
        time[0],
        next(iter(day), None),
        dict.fromkeys(counts) | {each: hints.rate_per_s or titles.rate_per_s(each.title) or 1 for each in rates},
        next(iter(duration), None),
        service,
        next(iter(gap), None),
        [each for each in numeric if each in spare.columns],
    )


def _is_calendar(text: str) -> bool:
    return is_date(text.strip()) or (text.strip()[:10].isdecimal() and len(text.strip()) >= 10)


def _has_numbers(column: Column, sample: list[list[str]]) -> bool:
    cells = [text for row in sample if (text := row[column.place].strip(" -"))]
    if not cells:
        # The column's numbers may begin after the sample.
        return titles.may_be_traffic(column)
    return 2 * sum(bool(_NUMBER.fullmatch(text[:40])) and text.count(".") < 3 for text in cells) >= len(cells)


def _listed(columns: Iterable[Column]) -> str:
    return ", ".join(quote(each.title) for each in list(columns)[:20])


class _Spare:
    """The columns that have no use yet."""

    def __init__(self, path: Path, columns: list[Column]) -> None:
        self._path, self._all = path, columns
        self.columns = list(columns)

    def given(self, flag: str, names: Iterable[str]) -> list[Column]:
        taken = []
        for name in names:
            exact = [each for each in self._all if each.title == name.strip()]
            found = exact or [each for each in self._all if each.key == titles.key_of(name)]
            if not found:
                known = suggestion(name, [each.title for each in self._all])
                raise TraceError(f"{flag} is {quote(name)}, and {self._path} has no such column; {known}")
            if found[0] not in self.columns:
                raise TraceError(f"{flag} is {quote(name)}, which has been named already; give it one use")
            taken += self.take(found[:1])
        return taken

    def named(self, names: Iterable[str]) -> list[Column]:
        """The column with the first of these names that the file has, or no column."""
        found = titles.first_named(self.columns, names)
        return self.take([found] if found else [])

    def take(self, columns: list[Column]) -> list[Column]:
        for column in columns:
            if sum(each.title.lower() == column.title.lower() for each in self._all) > 1:
                raise TraceError(f"{self._path}: the column {quote(column.title)} is there twice; keep one")
        self.columns = [each for each in self.columns if each not in columns]
        return columns
