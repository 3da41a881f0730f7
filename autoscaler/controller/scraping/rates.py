"""Turns one pod's pages, as they come, into the samples and rates that plugins see."""

from collections import defaultdict

from autoscaler.controller.scraping.prometheus import Names, Page
from autoscaler.runtime.time_slices import Job
from decider.plugins.metrics import Metrics, Sample

# Two readings this close together give a rate that is mostly noise.
SHORTEST_RATE_S = 0.5


class Rates:
    """No series has a rate until it has been read twice."""

    def __init__(self) -> None:
        # The page that totals are compared with, when it was read, and with which filter.
        self._before: Page | None = None
        self._read_at = 0.0
        self._kept: Names = None
        self._rates: dict[str, tuple[Sample, ...]] = {}

    def forget(self) -> None:
        """Gives up the last page and its memory."""
        self._before, self._rates = None, {}

    async def metrics(self, page: Page, kept: Names, now: float, job: Job) -> Metrics:
        """`kept` is the filter that the page was read with."""
        elapsed = now - self._read_at
        before = self._before if elapsed >= SHORTEST_RATE_S else None
        values, increases = defaultdict[str, list[Sample]](list), defaultdict[str, list[Sample]](list)
        for identity, (name, labels, total) in page.series.items():
            values[name].append(Sample(total, labels))
            # A total that fell was reset, and a new series began at zero, so the whole of either is an increase.
            # After a change of filter, though, a series that seems new may only have been left out before.
            if before and ((earlier := before.series.get(identity)) or kept == self._kept):
                increase = total - earlier.value if earlier and total >= earlier.value else total
                increases[name].append(Sample(increase / elapsed, labels))
            await job.checkpoint()
        if before or not self._before:
            self._before, self._kept, self._read_at = page, kept, now
            self._rates = {name: tuple(samples) for name, samples in increases.items()}
        return _with_defaults(page, {name: tuple(samples) for name, samples in values.items()}, dict(self._rates))


def _with_defaults(page: Page, raw: dict[str, tuple[Sample, ...]], rates: dict[str, tuple[Sample, ...]]) -> Metrics:
    counters, untyped = set(page.counters), set(page.untyped)
    # The parser adds `_total` to a counter that lacks it, so both spellings are offered.
    for name in page.counters:
        if (short := name.removesuffix("_total")) not in raw:
            raw[short] = raw[name]
            counters.add(short)
            if name in rates:
                rates[short] = rates[name]
            if name in untyped:
                untyped.add(short)
    default = {name: samples for name in raw if (samples := (rates if name in counters else raw).get(name))}
    return Metrics.build(default, raw, rates, frozenset(untyped), frozenset(page.observed), was_read=page.is_metrics)
