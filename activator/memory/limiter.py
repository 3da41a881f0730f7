"""One memory allowance for all connections and requests, and who loses when it runs out.

Reserving each connection's worst case would allow only a few hundred, so use is measured. To keep that off the request
path, an event only marks its consumer and a bound on what it added. The marked consumers are measured when those bounds
add up to a small part of the allowance, and at each sweep.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from enum import IntEnum
from time import monotonic
from typing import NamedTuple, Protocol

from activator.limits import KIB, Limits
from activator.supervision import FailureLog

log = logging.getLogger(__name__)

# Shares of the allowance. Past TIGHT the largest users' new requests are refused, and their idle or stalled
# consumers are closed until use is down to RELAXED. Past the whole allowance any of theirs is closed, down to TIGHT.
TIGHT = 7 / 8
RELAXED = 3 / 4
# Connections with no request count as the largest user while they hold more than this.
IDLE_SHARE = 1 / 8
# Use is measured when it may have grown by this share of the allowance or, if that is more, of the room below TIGHT.
GRAIN = 1 / 64
GRAIN_OF_ROOM = 1 / 8
# At the limit on connections this share of them is closed at once, so that one search serves many arrivals.
CONNECTIONS_TO_FREE = 1 / 64
# What one event may add besides its bytes, such as a request's objects.
EVENT_BYTES = 2 * KIB
# Received bytes may be kept twice, as a request's path is.
COPIES = 2


class State(IntEnum):
    """What a consumer is doing. A user's idle and stalled consumers are closed first, and the rest in this order."""

    # No request, or an unfinished head.
    IDLE = 0
    # One end is not taking what the other sends.
    STALLED = 1
    WAITING = 2
    RUNNING = 3
    # An HTTP/2 connection with open streams, which may be other users' too.
    SHARED = 4


class Usage(NamedTuple):
    # The revision's key, or None for a connection with no request.
    user: Hashable
    state: State
    heap_bytes: int
    # What sockets have queued. Queues shrink with no event, so they are measured again at each sweep.
    socket_bytes: int = 0
    arrived_at: float = 0


class Consumer(Protocol):
    def usage(self) -> Usage | None:
        """What the consumer holds now, or None once it has ended."""

    def shed(self) -> None:
        """Free that memory, with a 503 if a request can still be answered."""


class _Charge(NamedTuple):
    user: Hashable
    state: State
    size: int
    active_at: float
    arrived_at: float


class MemoryLimiter:
    def __init__(self, limits: Limits) -> None:
        self.allowance = limits.memory_bytes
        self.used = 0
        self.refused = 0
        self.shed_counts = dict.fromkeys(State, 0)
        # The users whose new requests are refused.
        self.largest_users: Collection[Hashable] = ()
        self._stalled_s = limits.stalled_s
        self._measure_every = self.allowance * GRAIN
        self._charges: dict[Consumer, _Charge] = {}
        self._by_user = Counter[Hashable]()
        self._touched: dict[Consumer, None] = {}
        self._queueing: set[Consumer] = set()
        self._shed_since_sweep = Counter[Hashable]()
        self._growth = 0
        self._may_find_connections = True
        self._failures = FailureLog()

    def touch(self, consumer: Consumer, size: int = 0) -> None:
        """The consumer has been active, and may have kept `size` more bytes."""
        self._touched[consumer] = None
        self._growth += EVENT_BYTES + COPIES * size

    def enforce(self, consumer: Consumer, size: int = 0) -> None:
        """As `touch`, for the end of a callback that took in bytes or a connection. This call may shed any consumer."""
        self._touched[consumer] = None
        self._growth += EVENT_BYTES + COPIES * size
        if self._growth >= self._measure_every:
            self._measure_touched()
            if self.used > self.allowance:
                self._shed_down_to(TIGHT, self._charges)
            self._look_ahead()

    def measure(self, consumer: Consumer) -> None:
        """For growth that `touch` cannot bound, as when a socket stops being read."""
        before = self.used
        self._measure(consumer, monotonic())
        self._growth += max(0, self.used - before)

    def release(self, consumer: Consumer) -> None:
        self._touched.pop(consumer, None)
        self._discharge(consumer)

    def sweep(self, now: float) -> None:
        self._may_find_connections = True
        for consumer in self._queueing - self._touched.keys():
            self._measure(consumer, self._charges[consumer].active_at)
        self._measure_touched()
        if self.used > self.allowance * TIGHT:
            inactive = [each for each, charge in self._charges.items() if self._is_inactive(charge, now)]
            self._shed_down_to(RELAXED, inactive)
        if self.used > self.allowance:
            self._shed_down_to(TIGHT, self._charges)
        self._look_ahead()
        if shed := self._shed_since_sweep:
            user = shed.most_common(1)[0][0]
            which = f"were for {user}" if user else "had no request"
            log.warning("closed %d connections or streams to make room for others; most %s", shed.total(), which)
            shed.clear()

    def free_connections(self, connections: Collection[Consumer]) -> None:
        """Shed some of the connections that are idle or have long been stalled."""
        if not self._may_find_connections:
            return
        self._measure_touched()
        now, wanted = monotonic(), max(1, int(len(connections) * CONNECTIONS_TO_FREE))
        spare = [
            each
            for each, charge in self._charges.items()
            if each in connections and (charge.state is State.IDLE or self._is_inactive(charge, now))
        ]
        # The search visits every connection, so a search that finds too few is not repeated before the next sweep.
        self._may_find_connections = len(spare) >= wanted
        for victim in sorted(spare, key=lambda each: self._rank(each, now))[:wanted]:
            self._shed(victim)

    def _measure_touched(self) -> None:
        touched, self._touched, self._growth, now = self._touched, {}, 0, monotonic()
        for consumer in touched:
            self._measure(consumer, now)

    def _measure(self, consumer: Consumer, active_at: float) -> None:
        self._discharge(consumer)
        try:
            usage = consumer.usage()
        except Exception:
            self._failures.exception("measuring a connection's memory")
            return
        if usage:
            size = usage.heap_bytes + usage.socket_bytes
            self._charges[consumer] = _Charge(usage.user, usage.state, size, active_at, usage.arrived_at)
            self._by_user[usage.user] += size
            self.used += size
            if usage.socket_bytes:
                self._queueing.add(consumer)

    def _discharge(self, consumer: Consumer) -> None:
        if charge := self._charges.pop(consumer, None):
            self._queueing.discard(consumer)
            self.used -= charge.size
            self._by_user[charge.user] -= charge.size
            if not self._by_user[charge.user]:
                del self._by_user[charge.user]

    def _is_inactive(self, charge: _Charge, now: float) -> bool:
        return charge.state <= State.STALLED and now - charge.active_at >= self._stalled_s

    def _weight(self, user: Hashable) -> int:
        size = self._by_user[user]
        return size + self.used if user is None and size > self.allowance * IDLE_SHARE else size

    def _largest(self) -> set[Hashable]:
        """The users that hold at least half as much as the largest."""
        most = max(map(self._weight, self._by_user), default=0)
        return {user for user in self._by_user if 2 * self._weight(user) >= most}

    def _look_ahead(self) -> None:
        """Decide whom to refuse until the next measurement, and when that is."""
        room = self.allowance * TIGHT - self.used
        self.largest_users = self._largest() - {None} if room < 0 else ()
        self._measure_every = max(self.allowance * GRAIN, room * GRAIN_OF_ROOM)

    def _rank(self, consumer: Consumer, now: float) -> tuple[State, float]:
        """Lowest goes first: large and long inactive if idle or stalled, and otherwise the latest to arrive."""
        _, state, size, active_at, arrived_at = self._charges[consumer]
        return (State.IDLE, -size * (1 + now - active_at)) if state <= State.STALLED else (state, -arrived_at)

    def _shed_down_to(self, share: float, candidates: Iterable[Consumer]) -> None:
        now, goal = monotonic(), self.allowance * share
        queues: dict[Hashable, list[Consumer]] = defaultdict(list)
        for consumer in sorted(candidates, key=lambda each: self._rank(each, now)):
            queues[self._charges[consumer].user].append(consumer)
        for queue in queues.values():
            queue.reverse()
        while self.used > goal and (users := self._largest() & queues.keys()):
            # Ranking the users visits all of them, so it is done once for each GRAIN that is freed.
            next_goal = max(goal, self.used - self.allowance * GRAIN)
            for user in sorted(users, key=self._weight, reverse=True):
                queue = queues[user]
                while queue and self.used > next_goal:
                    self._shed(queue.pop())
                if not queue:
                    del queues[user]

    def _shed(self, consumer: Consumer) -> None:
        if charge := self._charges.get(consumer):
            self.shed_counts[charge.state] += 1
            self._shed_since_sweep[charge.user] += 1
            try:
                consumer.shed()
            except Exception:
                self._failures.exception("closing a connection to free memory")
            self._measure(consumer, charge.active_at)
