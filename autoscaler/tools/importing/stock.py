"""Imports stock Knative's metrics: which of them to believe for each Service and interval."""

from collections.abc import Callable, Container, Iterable

import numpy as np

from autoscaler.kube.durations import format_duration
from autoscaler.tools.importing import coverage, knative
from autoscaler.tools.importing.counters import Counters, Rises
from autoscaler.tools.importing.intervals import Intervals
from autoscaler.tools.importing.knative import Metric
from autoscaler.tools.importing.prometheus import ImportFailure, Prometheus, Series
from autoscaler.tools.importing.request import Request, check_size
from autoscaler.tools.importing.usage import Service, Usage
from decider.load.columns import Array

Group = tuple[Metric, ...]
# Longer than this with no metric from any pod, and the export may have been turned off.
LONGEST_SILENCE_S = 6 * 3600
EXPORT = (
    "from Knative 1.19, set request-metrics-protocol in config-observability, and have Prometheus collect them "
    "from queue-proxy"
)


async def read(
    prometheus: Prometheus, names: Container[str], request: Request, progress: Callable[[float], None]
) -> Usage:
    intervals, up = request.intervals, list[Series]()
    pairs = [(_parts(group, "_sum"), _parts(group, "_count")) for group in knative.DURATIONS]
    groups = (*knative.COUNTS, knative.ACTIVATOR_COUNTS, *(group for pair in pairs for group in pair))
    counters = {group: Counters(intervals) for group in groups}
    # What a counter had before the range began is no part of it.
    pages = list(intervals.pages(-intervals.lookback - 1))
    for number, page in enumerate(pages):
        answers: dict[str, list[Series]] = {}
        for place, (group, each) in enumerate(counters.items()):
            found = []
            for metric in group:
                for query in knative.queries(metric, names, intervals.interval_s, request.namespace, request.selector):
                    if query not in answers:
                        answers[query] = await prometheus.series(query, intervals, page)
                    found += [
                        (knative.origin(metric, labels), at, values * metric.unit)
                        for labels, at, values in answers[query]
                    ]
            check_size(len({*each.by_service, *(origin.service for origin, _, _ in found if origin)}), intervals)
            each.add_page((origin, at, values) for origin, at, values in found if origin)
            progress((number + (place + 1) / len(counters)) / len(pages))
        if request.up_query:
            up += await prometheus.series(request.up_query, intervals, page)

    counts = [counters[group].by_service for group in (*knative.COUNTS, knative.ACTIVATOR_COUNTS)]
    sampled = _any((rises.sampled for each in counts for rises in each.values()), intervals)
    if not sampled.any():
        where = f" for the namespace {request.namespace}" if request.namespace else ""
        raise ImportFailure(
            f"{prometheus.url} has none of Knative's request metrics{where} in that time; {EXPORT}, "
            "or pass --query with your own"
        )
    usage = Usage(intervals, coverage.first_interval(sampled), coverage.covered_intervals(intervals, up, sampled))
    unplaced = by_activator = 0.0
    for name in {name for each in counts for name in each}:
        *own, activator = (each.get(name) or Rises(intervals) for each in counts)
        requests, unknown, taken = np.zeros(intervals.length), ~usage.covered, np.zeros(intervals.length, bool)
        for rises in (*own, activator):
            # An activator counts a request some time before a new pod's first scrape shows it.
            used = ~(intervals.near(taken) if rises is activator else taken)
            amounts, holes, lost = _placed(rises, usage, used)
            requests, unknown, unplaced = requests + amounts, unknown | holes, unplaced + lost
            by_activator += amounts[~unknown].sum() * (rises is activator)
            taken |= rises.sampled | holes
        durations = [
            (counters[total].by_service.get(name), counters[count].by_service.get(name)) for total, count in pairs
        ]
        usage.services[name] = Service(requests * ~unknown, _mean_durations(durations, intervals), unknown)

    if unplaced:
        usage.notes.append(f"Requests counted at an unknown time, and left out: {unplaced:,.0f}")
    if by_activator:
        usage.notes.append(
            f"Requests known only from an activator: {by_activator:,.0f}. It misses those that bypass it, "
            "so collect queue-proxy's metrics too."
        )
    if (silent_s := int(np.argmax(sampled[::-1])) * intervals.interval_s) > LONGEST_SILENCE_S:
        usage.notes.append(
            f"No pod has request metrics in the last {format_duration(silent_s)}. If not all were at zero: {EXPORT}."
        )
    return usage


def _parts(group: Group, suffix: str) -> Group:
    return tuple(metric.part(suffix) for metric in group)


def _any(marks: Iterable[Array], intervals: Intervals) -> Array:
    marked = np.zeros(intervals.length, bool)
    for each in marks:
        marked |= each
    return marked


def _placed(rises: Rises, usage: Usage, used: Array) -> tuple[Array, Array, float]:
    """Within the `used` intervals: the requests in each, the unknown intervals, and the requests left unplaced."""
    amounts, holes, lost = rises.amounts * used, np.zeros(len(used), bool), 0.0
    for interval, value, is_plausible in (each for each in rises.firsts if used[each.interval]):
        # If Prometheus was looking just before, the counter is new. If not, it may have run for long.
        if is_plausible or (interval > usage.first and usage.covered[interval - 1]):
            amounts[interval] += value
        elif interval > usage.first:
            holes[interval], lost = True, lost + value
    for first, end, value in rises.holes:
        if used[first:end].all():
            holes[first:end], lost = True, lost + value
    return amounts, holes, lost


def _mean_durations(pairs: Iterable[tuple[Rises | None, Rises | None]], intervals: Intervals) -> Array:
    means = np.full(intervals.length, np.nan)
    for pair in pairs:
        if pair[0] and pair[1]:
            totals, counts = (_with_firsts(each) for each in (pair[0], pair[1]))
            np.divide(totals, counts, out=means, where=np.isnan(means) & (counts > 0))
    return means


def _with_firsts(rises: Rises) -> Array:
    amounts = rises.amounts.copy()
    for interval, value, _ in rises.firsts:
        amounts[interval] += value
    return amounts
