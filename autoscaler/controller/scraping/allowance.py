"""The part of the controller's memory and time that pods' metrics may take, and each revision's share of it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from weakref import WeakValueDictionary

from autoscaler.controller.scraping.fetch import ScrapeError
from autoscaler.kube.quantities import format_memory
from autoscaler.kube.resources import Key
from autoscaler.runtime.time_slices import Job, TimeSlices

MOST_PAGE_BYTES = 2**20
# Any number of pages this small may be fetched at once.
SMALL_PAGE_BYTES = 2**16
# Parts of the container's memory limit.
FOR_SERIES = 1 / 4
FOR_LARGE_PAGES = 1 / 16


class NoRoomError(ScrapeError):
    pass


class ScrapeAllowance:
    def __init__(self, memory_limit: int, slices: TimeSlices) -> None:
        self.slices = slices
        self.series_limit, self.series_bytes = memory_limit * FOR_SERIES, 0
        self.most_large_pages = max(int(memory_limit * FOR_LARGE_PAGES / MOST_PAGE_BYTES), 4)
        self.large_pages = asyncio.Semaphore(self.most_large_pages)
        self._shares: WeakValueDictionary[Key, Share] = WeakValueDictionary()
        self._by_namespace: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, revision: Key) -> "Share":
        return self._shares.get(revision) or self._shares.setdefault(revision, Share(self, revision))

    def large_pages_of(self, namespace: str) -> asyncio.Semaphore:
        """Half of the large pages, so that one namespace's pods that hang keep no other's waiting."""
        return self._by_namespace.setdefault(namespace, asyncio.Semaphore(self.most_large_pages // 2))


class Share:
    def __init__(self, allowance: ScrapeAllowance, revision: Key) -> None:
        self._allowance, self._revision, self._series_bytes = allowance, revision, 0
        self._large_pages = asyncio.Semaphore(allowance.most_large_pages // 4)

    def job(self) -> AbstractAsyncContextManager[Job]:
        return self._allowance.slices.job(self._revision)

    @asynccontextmanager
    async def large_page(self) -> AsyncIterator[None]:
        allowance = self._allowance
        async with self._large_pages, allowance.large_pages_of(self._revision.namespace), allowance.large_pages:
            yield

    def take(self, size: int) -> None:
        """A revision may hold as much as is still free, so a smaller revision always has room."""
        allowance = self._allowance
        if self._series_bytes + size > allowance.series_limit - allowance.series_bytes - size:
            raise NoRoomError(
                "sent more series than fit this revision's share of the "
                f"{format_memory(allowance.series_limit)} that the controller has for them "
                "(send fewer, or raise the controller's memory limit)"
            )
        self.give_back(-size)

    def give_back(self, size: int) -> None:
        self._series_bytes -= size
        self._allowance.series_bytes -= size


class Claim:
    """The memory of one page's series, which is given back when the page is dropped."""

    __slots__ = ("_share", "_size")

    def __init__(self, share: Share) -> None:
        self._share, self._size = share, 0

    def grow(self, size: int) -> None:
        self._share.take(size)
        self._size += size

    def __del__(self) -> None:
        self._share.give_back(self._size)
