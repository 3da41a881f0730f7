"""One pod's scraped metrics: each series as the page gives it, and as a rate."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Read = Literal["raw", "rate"]
Labels = Mapping[str, str] | None
_ENDED = frozenset(
    {"completed", "done", "ended", "failed", "finished", "handled", "processed", "succeeded", "success", "successful"}
)


@dataclass(frozen=True, slots=True)
class Sample:
    """One series of a scraped metric. A counter's value is its rate per second."""

    value: float
    labels: Mapping[str, str] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type["Sample"], tuple[float, Mapping[str, str]]]:
        # Several times quicker than a frozen dataclass's own way, and thousands go to a plugin's worker at once.
        return Sample, (self.value, self.labels)


Samples = Mapping[str, tuple[Sample, ...]]


class Metrics(dict[str, tuple[Sample, ...]]):
    """The dict's own items are what a plugin gets by default: counters' rates, and the raw values of the rest."""

    raw: Samples
    rates: Samples
    # The names that count as counters only because they end in `_total`.
    untyped: frozenset[str]
    # The `_count`, `_sum` and `_bucket` of summaries and histograms.
    observed: frozenset[str]
    # A page of metrics was read, so a series that is not here does not exist.
    was_read: bool

    @staticmethod
    def build(
        default: Samples,
        raw: Samples,
        rates: Samples,
        untyped: frozenset[str] = frozenset(),
        observed: frozenset[str] = frozenset(),
        *,
        was_read: bool = True,
    ) -> "Metrics":
        metrics = Metrics(default)
        metrics.raw, metrics.rates, metrics.untyped, metrics.was_read = raw, rates, untyped, was_read
        metrics.observed = observed
        return metrics

    @staticmethod
    def of(samples: Samples) -> "Metrics":
        """A plain mapping gives the same values however they are read."""
        if isinstance(samples, Metrics):
            return samples
        return Metrics.build(samples, samples, samples, was_read=bool(samples))

    @staticmethod
    def highest(pages: Sequence["Metrics"]) -> "Metrics":
        """Each metric as it is on the page where it is highest."""
        if len(pages) == 1:
            return pages[0]
        totals = [(sum(each.value for each in page.raw[name]), name, page) for page in pages for name in page.raw]
        best = {name: page for _, name, page in sorted(totals, key=lambda each: each[0])}.items()
        return Metrics.build(
            {name: page[name] for name, page in best if name in page},
            {name: page.raw[name] for name, page in best},
            {name: page.rates[name] for name, page in best if name in page.rates},
            frozenset(name for name, page in best if name in page.untyped),
            frozenset(name for name, page in best if name in page.observed),
            was_read=any(page.was_read for page in pages),
        )

    def select(self, name: str, labels: Labels, read: Read | None) -> list[float]:
        """The values of the series that carry all of `labels`."""
        if read is None:
            return _matching(super().get(name, ()), labels)
        if read not in ("raw", "rate"):
            raise ValueError(f"read is {read!r}; give 'raw', 'rate' or None")
        return _matching((self.raw if read == "raw" else self.rates).get(name, ()), labels)

    def lacks(self, name: str, labels: Labels) -> bool:
        return self.was_read and not _matching(self.raw.get(name, ()), labels)

    def unknown_label(self, name: str, labels: Labels) -> str | None:
        """One of `labels` that none of the metric's series carries, with any value."""
        series = self.raw.get(name, ())
        return next((key for key in labels or () if series and all(key not in each.labels for each in series)), None)

    def counts_ended_work(self, name: str) -> bool:
        return name in self.observed or (is_named_for_ended_work(name) and self.is_counter(name))

    def is_counter(self, name: str) -> bool:
        return name in self.raw and super().get(name) is not self.raw[name]

    def is_in_doubt(self, name: str, labels: Labels) -> bool:
        """Whether the metric may be a gauge that is taken for a counter. At 0 that makes no difference."""
        return name in self.untyped and any(_matching(self.raw[name], labels))


def is_named_for_ended_work(name: str) -> bool:
    return not _ENDED.isdisjoint(re.split(r"[_.:]", name.lower()))


def _matching(samples: tuple[Sample, ...], labels: Labels) -> list[float]:
    wanted = (labels or {}).items()
    return [sample.value for sample in samples if wanted <= sample.labels.items()]
