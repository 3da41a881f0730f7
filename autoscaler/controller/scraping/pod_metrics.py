"""The latest reading of each pod's own metrics."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from types import EllipsisType

from autoscaler.controller.scraping.allowance import MOST_PAGE_BYTES, SMALL_PAGE_BYTES, Claim, NoRoomError, Share
from autoscaler.controller.scraping.fetch import ScrapeError, Session, TooLargeError
from autoscaler.controller.scraping.prometheus import Names, parse_page
from autoscaler.controller.scraping.rates import Rates
from autoscaler.kube.pods import PodRecord
from autoscaler.policy.settings.policy import Scrape
from autoscaler.runtime import clock
from decider.plugins.metrics import Sample, Samples

ACCEPT = "text/plain;version=0.0.4"


@dataclass(slots=True)
class Reading:
    # Infinitely long ago until the first scrape has ended.
    began_at: float | None = None
    metrics: Samples = field(default_factory=dict)
    failure: str | None = None
    rates: Rates = field(default_factory=Rates)
    under_way: bool = False
    has_large_page: bool = False
    # Where the policy has the pod scraped, and the metrics that it cannot do without.
    scrape: Scrape | None = None
    required: Names = frozenset()
    # The filter that `metrics` was read with.
    kept: Names = None

    def require(self, scrape: Scrape | None, names: Collection[str] | None) -> None:
        """Call this when the policy changes. A reading from another address, or one that left out any of `names`,
        then counts as not taken, and so does a scrape that is under way. Otherwise a metric that had been filtered
        out would look like one that the pod does not report.
        """
        if scrape != self.scrape:
            # Totals from one address say nothing about the counters at another.
            self.rates = Rates()
        if scrape != self.scrape or not _covers(self.kept, _frozen(names)):
            self.began_at, self.metrics, self.failure = None, {}, None
        self.scrape, self.required = scrape, _frozen(names)


async def read_metrics(
    session: Session,
    pod: PodRecord,
    scrape: Scrape,
    names: Collection[str] | None,
    reading: Reading,
    now: float,
    share: Share,
    *,
    required: Collection[str] | EllipsisType | None = ...,
) -> None:
    """Update `reading` with the metrics in `names`, or with all of them if that is None.

    `required` is the part of `names` that has to be readable, by default all of it. If the rest is too large or
    malformed, it is left out.
    """
    reading.require(scrape, names if required is ... else required)
    port, kept, least = scrape.port or pod.app_port, _frozen(names), reading.required
    rates, metrics, failure = reading.rates, dict[str, tuple[Sample, ...]](), None
    try:
        async with _page(session, (pod.ip or "", port, scrape.path), reading, share) as (body, waited_s):
            now += waited_s
            async with share.job() as job:
                try:
                    page = await parse_page(body, kept, Claim(share), job)
                except ScrapeError:
                    if kept == least:
                        raise
                    page = None
                if page is None:
                    page, kept = await parse_page(body, least, Claim(share), job), least
                metrics = await rates.metrics(page, kept, now, job)
    except ScrapeError as error:
        failure = f"{error} at :{port}{scrape.path}"
        if isinstance(error, NoRoomError):
            # Otherwise the pods' earlier pages could fill the share, and none of them would ever be read again.
            rates.forget()
    # The policy or the port may have changed during the scrape, and another address gets new `Rates`.
    if reading.rates is rates and _covers(kept, reading.required):
        reading.metrics, reading.began_at, reading.failure, reading.kept = metrics, now, failure, kept


@asynccontextmanager
async def _page(
    session: Session, address: tuple[str, int, str], reading: Reading, share: Share
) -> AsyncIterator[tuple[bytes, float]]:
    """Yields the page, and how long its fetch had to wait. Only so many large pages are in memory at once."""
    began_at = clock.now()
    if not reading.has_large_page:
        try:
            body = await session.fetch(*address, ACCEPT, SMALL_PAGE_BYTES)
        except TooLargeError:
            reading.has_large_page = True
        else:
            yield body, 0
            return
    async with share.large_page():
        waited_s = clock.now() - began_at
        body = await session.fetch(*address, ACCEPT, MOST_PAGE_BYTES)
        reading.has_large_page = len(body) > SMALL_PAGE_BYTES
        yield body, waited_s


def _frozen(names: Collection[str] | None) -> Names:
    return None if names is None else frozenset(names)


def _covers(kept: Names, required: Names) -> bool:
    return kept is None or (required is not None and required <= kept)
