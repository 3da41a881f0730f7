"""Works out a group's lag from offsets. No request joins the group, commits or creates a topic."""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.memory_records import MemoryRecords

from autoscaler.policy.source_kinds.kafka_client import Address, Cluster
from podtide import Source, SourceError

T = TypeVar("T")

END, START = -1, -2
READ_UNCOMMITTED, READ_COMMITTED = 0, 1
# A partition is searched for transaction markers if its lag is this small, or it has stood still for a poll.
SMALL_LAG = 3
FETCH_BYTES = 2**16
FETCHES_PER_POLL = 8
MOST_REMEMBERED_GROUPS = 2**14
_REFUSALS = {
    errors.UnknownTopicOrPartitionError: "has no such topic; check its name, or create it",
    errors.TopicAuthorizationFailedError: "does not let the source's user describe this topic",
    errors.GroupAuthorizationFailedError: "does not let the source's user describe this group",
}


@dataclass(slots=True)
class _Search:
    """The search of one partition for the first message that a consumer would be given."""

    began_at: int
    offset: int
    # The partition's end at the last poll.
    end: int = -1
    is_over: bool = False


@dataclass(slots=True)
class _Group:
    coordinator: Address | None = None
    searches: dict[int, _Search] = field(default_factory=dict)


class LagReader:
    def __init__(self, source: Source, bootstrap: list[Address]) -> None:
        self._cluster = Cluster(source, bootstrap)
        self._groups = lru_cache(MOST_REMEMBERED_GROUPS)(lambda *_: _Group())

    def close(self) -> None:
        self._cluster.close()

    async def read(self, topic: str, group: str, *, skips_old: bool) -> tuple[int, int]:
        """The lag and the number of partitions. `skips_old` says that a consumer with no offset starts at the end."""
        known, leaders = self._groups(topic, group, skips_old), await self._leaders(topic)
        # The ends are read after the commits, so that a busy group never seems to be past the end.
        commits = await self._commits(topic, group, known, leaders)
        ends = await self._offsets(topic, leaders, END)
        # An offset past the end is from before the topic was recreated or truncated, and consumers discard it.
        commits = {each: offset for each, offset in commits.items() if 0 <= offset <= ends[each]}
        counted = commits if skips_old else leaders
        behind = {each: leaders[each] for each in counted if commits.get(each, 0) < ends[each]}
        # Retention may have deleted messages that the group never read.
        starts = await self._offsets(topic, behind, START)
        searches, due = {}, []
        for each, start in starts.items():
            offset, search = max(start, commits.get(each, 0)), known.searches.get(each)
            if search is None or search.began_at != offset or search.offset > ends[each]:
                search = _Search(offset, offset)
            if search.end == ends[each] or ends[each] - search.offset <= SMALL_LAG:
                due.append(each)
            searches[each], search.end = search, ends[each]
        known.searches = searches
        await _all(self._search(topic, each, leaders[each], searches[each]) for each in due)
        lag = sum(max(ends[each] - search.offset, 0) for each, search in searches.items())
        # Until consumers have committed a place to start from, they may skip what arrives while none of them runs.
        needs_a_consumer = len(commits) < len(leaders) if skips_old else not commits
        return max(lag, int(needs_a_consumer)), len(leaders)

    async def _leaders(self, topic: str) -> dict[int, Address]:
        reply = await self._cluster.ask_any(MetadataRequest([topic], allow_auto_topic_creation=False))
        brokers, leaders = {node: (host, port) for node, host, port, *_ in reply.brokers}, {}
        for code, *_, partitions in reply.topics:
            _check(code)
            leaders = {partition: leader for _, partition, leader, *_ in partitions}
        # Partitions are numbered from 0, so a gap is one that the reply left out.
        live = {each: brokers[leader] for each, leader in leaders.items() if leader in brokers}
        return _complete(live, range(max(leaders, default=0) + 1), "leader")

    async def _commits(self, topic: str, group: str, known: _Group, partitions: Iterable[int]) -> dict[int, int]:
        # It is remembered again only if it answers.
        coordinator, known.coordinator = known.coordinator, None
        if coordinator is None:
            found = await self._cluster.ask_any(FindCoordinatorRequest(group, 0))
            _check(found.error_code)
            coordinator = found.host, found.port
        reply = await self._cluster.ask(coordinator, OffsetFetchRequest(group, [(topic, list(partitions))]))
        _check(reply.error_code)
        commits = {}
        for partition, offset, _, code in _rows(reply):
            _check(code)
            commits[partition] = offset
        known.coordinator = coordinator
        return _complete(commits, partitions, "committed offset")

    async def _offsets(self, topic: str, leaders: Mapping[int, Address], which: int) -> dict[int, int]:
        wanted: dict[Address, list[tuple[int, int]]] = {}
        for partition, leader in leaders.items():
            wanted.setdefault(leader, []).append((partition, which))
        replies = await _all(
            self._cluster.ask(leader, OffsetRequest(-1, READ_UNCOMMITTED, [(topic, partitions)]))
            for leader, partitions in wanted.items()
        )
        rows = (row for reply in replies for row in _rows(reply))
        offsets = {partition: offset for partition, code, _, offset in rows if not code and offset >= 0}
        return _complete(offsets, leaders, "offset")

    async def _search(self, topic: str, partition: int, leader: Address, search: _Search) -> None:
        """Steps over transaction markers and aborted messages, which take up offsets that many clients never commit."""
        for _ in range(FETCHES_PER_POLL):
            if search.is_over or (offset := search.offset) >= search.end:
                return
            request = FetchRequest(0, 0, FETCH_BYTES, READ_COMMITTED, [(topic, [(partition, offset, FETCH_BYTES)])])
            for _, code, _, _, _, aborted, *_, records in _rows(await self._cluster.ask(leader, request)):
                # Without the right to read the topic, every offset counts.
                search.is_over = code == errors.TopicAuthorizationFailedError.errno
                _skip_unseen(search, records or b"", aborted or [])
            if search.offset == offset:
                return


def _skip_unseen(search: _Search, records: bytes, aborted: list[tuple[int, int]]) -> None:
    """`aborted` has each aborted transaction's producer and first offset. Only the batches' headers are read."""
    batches = MemoryRecords(records)
    while batch := batches.next_batch():
        begun = [(producer, first) for producer, first in aborted if producer == batch.producer_id]
        begun = [each for each in begun if each[1] < batch.next_offset]
        if batch.is_control_batch:
            aborted = [each for each in aborted if each not in begun]
        elif not (begun and batch.is_transactional):
            search.is_over = True
            return
        search.offset = max(search.offset, batch.next_offset)


def _rows(reply: Any) -> list[Any]:
    return [row for _, rows in reply.topics for row in rows]


def _check(code: int) -> None:
    if code:
        error = errors.for_code(code)
        raise SourceError(_REFUSALS.get(error) or f"answered {error.message}")


def _complete(found: Mapping[int, T], partitions: Iterable[int], what: str) -> dict[int, T]:
    try:
        return {each: found[each] for each in partitions}
    except KeyError as partition:
        raise SourceError(f"gave no {what} for partition {partition}, so the lag is unknown") from None


async def _all(requests: Iterable[Awaitable[T]]) -> list[Any]:
    """A failure waits for the other requests, since cancelling one would close a connection that others share."""
    results = await asyncio.gather(*requests, return_exceptions=True)
    if failure := next((each for each in results if isinstance(each, BaseException)), None):
        raise failure
    return results
