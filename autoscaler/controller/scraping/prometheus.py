"""Reads Prometheus text. prometheus_client cannot filter a page or pause in one, so it is given one line at a time."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from autoscaler.controller.scraping.allowance import Claim
from autoscaler.controller.scraping.fetch import ScrapeError
from autoscaler.runtime.time_slices import Job

MOST_SERIES = 5_000
LONGEST_LINE = 4096
# Lines are picked out of this many characters at a time.
CHUNK = 8192
# Above what a series, with its rate, and a label take in memory.
SERIES_BYTES = 700
LABEL_BYTES = 160

# A filter: the names of the metrics to keep, or None to keep all.
Names = frozenset[str] | None
_CUMULATIVE = ("_total", "_count", "_sum", "_bucket")
_NOT_PROMETHEUS = "sent something other than Prometheus text"

_TYPE = re.compile(r'#\s*TYPE\s+(?:("(?:[^"\\]++|\\.)++")|([^\s"]++))\s+(\w+)', re.ASCII)
_BARE_NAME = re.compile(r'[^\s"{},=#<]*', re.ASCII)
_FIRST_SAMPLE = re.compile(r"\n[ \t]*+([^\s#][^\n]*)", re.ASCII)
_SAMPLE_START = re.compile(r"(?!\d)[\w:.]++[\s{]|\{\s*+[^\s}]")


class Series(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


@dataclass(slots=True)
class Page:
    claim: Claim
    # The key is the same whatever the order of the labels.
    series: dict[str, Series] = field(default_factory=dict)
    # The names of the metrics that count upwards, and of those among them for which that is a guess.
    counters: set[str] = field(default_factory=set)
    untyped: set[str] = field(default_factory=set)
    # False for other text, such as an app's answer on a wrong path. A filter leaves no line of that to fail on.
    # A page with no series at all is one of metrics: some libraries send nothing for a metric until it is first used.
    is_metrics: bool = True
    # The counters that are a summary's or a histogram's `_count`, `_sum` or `_bucket`.
    observed: set[str] = field(default_factory=set)


async def parse_page(body: bytes, names: Names, page: Page, job: Job) -> Page:
    """Add to `page`, where a series that is there already keeps its higher value. Other lines may be anything."""
    types, samples, has_begun = dict[str, str](), 0, False
    for chunk in _chunks(body):
        if not has_begun and (first := _FIRST_SAMPLE.search(chunk)):
            has_begun = True
            page.is_metrics &= _is_surely_a_sample(first[1])
        for line in _filter(names).findall(chunk):
            if len(line) > LONGEST_LINE:
                raise ScrapeError(f"sent a line longer than {LONGEST_LINE} characters")
            if line[0] != "#":
                if (samples := samples + 1) > MOST_SERIES:
                    raise ScrapeError(f"sent more than {MOST_SERIES} series")
                _add(page, line, types)
            elif declared := _TYPE.match(line):
                types[declared[2] or _series(f"{{{declared[1]}}} 0").name] = declared[3].lower()
            await job.checkpoint()
        await job.checkpoint()
    return page


def _is_surely_a_sample(line: str) -> bool:
    """Stricter than the parser: if a bare number or a date passed, `missing` would stand in for a pod's real work."""
    try:
        return len(line) <= LONGEST_LINE and bool(_SAMPLE_START.match(line) and _series(line))
    except ScrapeError:
        return False


def _chunks(body: bytes) -> Iterator[str]:
    """Whole lines, each after a line feed. No other character ends a line: a label may hold U+2028."""
    start = 0
    while start < len(body):
        end = body.find(b"\n", start + CHUNK) + 1 or len(body)
        yield "\n" + body[start:end].decode("utf-8-sig", "replace")
        start = end


@lru_cache(maxsize=1024)
def _filter(names: Names) -> re.Pattern[str]:
    """Finds the samples and the TYPE lines of these metrics."""
    if names is None:
        return re.compile(r"\n[ \t]*+((?:#[ \t]*+TYPE[ \t]|[^\s#])[^\n]*)", re.ASCII)
    stems = {stem[:256] for name in names for stem in (name, *map(name.removesuffix, _CUMULATIVE)) if stem}
    stem = f"(?:{'|'.join(map(re.escape, sorted(stems))) or '(?!)'})"
    return re.compile(rf'\n[ \t]*+((?:#[ \t]*+TYPE[ \t]++"?|\{{[^\n]{{0,{LONGEST_LINE}}}?"|(?!#)){stem}[^\n]*)')


def _add(page: Page, line: str, types: dict[str, str]) -> None:
    name, labels, value = _series(line)
    kind, (stem, _, suffix) = types.get(name), name.rpartition("_")
    if kind == "counter":
        name = f"{name.removesuffix('_total')}_total"
        page.counters.add(name)
    elif suffix == "total" and stem and kind in (None, "untyped", "unknown"):
        page.counters.add(name)
        # OpenMetrics declares `jobs_total` as the counter `jobs`.
        if types.get(stem) != "counter":
            page.untyped.add(name)
    elif kind is None and suffix in ("count", "sum", "bucket") and types.get(stem) in ("histogram", "summary"):
        page.counters.add(name)
        page.observed.add(name)
    identity = f"{name} {sorted(labels.items())}" if labels else name
    if (before := page.series.get(identity)) is None:
        page.claim.grow(SERIES_BYTES + LABEL_BYTES * len(labels) + len(line) * (2 if line.isascii() else 8))
    if before is None or value > before.value or math.isnan(value):
        page.series[identity] = Series(name, labels, value)


def _series(line: str) -> Series:
    # Some apps leave a name with dots unquoted, which the library would refuse.
    rest = _BARE_NAME.sub("", line, count=1)
    bare_name = line.removesuffix(rest)
    try:
        (family,) = text_string_to_metric_families(f"name{rest}" if bare_name else line)
        (sample,) = family.samples
        return Series(bare_name or sample.name, sample.labels, float(sample.value))
    except (ValueError, IndexError, OverflowError):
        raise ScrapeError(_NOT_PROMETHEUS) from None
