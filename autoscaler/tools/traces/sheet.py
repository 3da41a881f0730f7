"""A file as columns and rows of text, whether it is CSV or JSON lines."""

from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.tools.traces.titles import Column

# Each row has its line number.
Rows = Iterator[tuple[int, list[str]]]


class Sheet(NamedTuple):
    columns: list[Column]
    rows: Rows
    # What the file's form shows. More notes may be added until the last row is read.
    notes: list[str]
    separator: str = ","
    interval_s: int | None = None
    duration_unit: str | None = None
