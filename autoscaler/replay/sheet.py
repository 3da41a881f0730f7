"""A CSV file as people save it: its header, wherever that is, and its rows with their lines."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

# By role, most telling first. Names are compared in lower case, with letters and digits only.
NAMES = {
    "time": (
        "minute",
        "starts",
        "start",
        "starttime",
        "startedat",
        "times",
        "time",
        "timestamp",
        "datetime",
        "ts",
        "arrival",
        "arrivals",
        "date",
    ),
    "count": ("count", "requests", "invocations", "requestcount"),
    "duration": ("meandurations", "durations", "duration", "meanduration", "durationms", "meandurationms", "latencyms"),
    "function": ("function", "func", "revision", "service", "app", "name"),
    "day": ("date",),
}
SEPARATORS = ",;\t|"
MOST_LINES_ABOVE_HEADER = 50
LONGEST_LINE = 2**16


class TraceError(Exception):
    """The message names the file, the line and the remedy."""


class Column(NamedTuple):
    place: int
    title: str

    @property
    def key(self) -> str:
        return re.sub(r"[^a-z0-9]", "", self.title.lower())


class Sheet(NamedTuple):
    columns: dict[str, Column]
    separator: str
    rows: Iterator[tuple[int, list[str]]]


@contextmanager
def open_sheet(path: Path) -> Iterator[Sheet]:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
            yield _sheet(path, _lines(path, text))
    except UnicodeDecodeError:
        raise TraceError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise TraceError(f"{path} is a damaged gzip file; compress it again") from None
    except OSError as error:
        raise TraceError(f"{path} cannot be read: {error.strerror}") from None


def _lines(path: Path, text: io.TextIOBase) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
        if len(line) == LONGEST_LINE:
            raise TraceError(
                f"{path}, line {number} is longer than {LONGEST_LINE} characters; "
                "remove columns that replay does not read"
            )
        yield line


def _sheet(path: Path, lines: Iterator[str]) -> Sheet:
    opening = list(islice(lines, MOST_LINES_ABOVE_HEADER))
    if (
        opening
        and (recorded := re.match(r'"?# podtide record, format ([0-9]{1,9})', opening[0]))
        and int(recorded[1]) > 1
    ):
        raise TraceError(f"{path} was recorded by a newer podtide; upgrade this one")
    # A title may hold a word such as "time" too, so the line that names the most columns wins.
    candidates = (
        (columns, separator, number)
        for number, line in enumerate(opening, 1)
        for separator in SEPARATORS
        if "time" in (columns := _columns(next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))
    )
    found = max(
        candidates, key=lambda each: (len(each[0]), opening[each[2] - 1].count(each[1]), -each[2]), default=None
    )
    if found is None:
        raise TraceError(
            f"{path} has no header with a time column; name one start_s, time or timestamp, or minute beside count"
        )
    columns, separator, number = found
    header = next(csv.reader([opening[number - 1]], delimiter=separator, skipinitialspace=True))
    for column in columns.values():
        if sum(Column(0, title).key == column.key for title in header) > 1:
            raise TraceError(f"{path}, line {number}: the column {column.title!r} is there twice; keep one")
    return Sheet(columns, separator, _rows(path, chain(opening[number:], lines), separator, number, header))


def _columns(titles: list[str]) -> dict[str, Column]:
    by_key = {column.key: column for column in (Column(place, title.strip()) for place, title in enumerate(titles))}
    columns = {}
    for role, names in NAMES.items():
        if name := next((name for name in names if name in by_key), None):
            columns[role] = by_key.pop(name)
    return columns


def _rows(
    path: Path, lines: Iterator[str], separator: str, above: int, header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    reader, width = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), len(header)
    try:
        for row in reader:
            if not "".join(row).strip() or row == header or row[0].startswith(("# ", "```")):
                continue
            if row[0].strip(" :").lower() in ("total", "totals", "grand total", "sum"):
                raise TraceError(
                    f"{path}, line {above + reader.line_num} looks like a row of totals; remove it, "
                    "or rename that function"
                )
            if len(row) > width and "".join(row[width:]).strip():
                raise TraceError(
                    f"{path}, line {above + reader.line_num} has {len(row)} cells, and the header {width}; "
                    f"quote any cell with a {separator!r} in it"
                )
            yield above + reader.line_num, row + [""] * (width - len(row))
    except csv.Error as error:
        raise TraceError(
            f"{path}, line {above + reader.line_num} is not valid CSV ({error}); check its quotes"
        ) from None
