"""Decides which connection's bytes are handled next, once there are more than the core can handle promptly.

While the event loop's iterations are short, a read is handled at once, and all that it pays is one look at the clock.
Once an iteration runs long, reads wait in their users' queues, and the queue that has had the least CPU goes next
(start-time fair queueing). Nothing is ever held back while the core is idle.
"""

import asyncio
import heapq
import itertools
import logging
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from enum import IntEnum
from time import monotonic, thread_time
from typing import Protocol

from activator.limits import Limits

log = logging.getLogger(__name__)

# libuv accepts one connection in each iteration of the loop, so iterations must stay short while connections arrive.
FREE_AFTER_ACCEPT_S = 0.0005
# A queue is served this long at once, because ranking it and reading the CPU clock cost as much as a small read.
QUANTUM_S = 0.0005
# Turns run this long in each iteration of the loop. Timers, writes and new reads come in between.
TURNS_S = 0.002
REVIEW_S = 10.0


class Lane(IntEnum):
    """Each user has a queue in each lane, so that its cheap reads pass its costly ones."""

    # A connection with no request yet, whose bytes fit in one turn.
    SHORT_OPENING = 0
    NEW_READ = 1
    UNFINISHED = 2


class Waiter(Protocol):
    def take_turn(self) -> None:
        """Do a bounded amount of work. To do more, wait again."""


class Queue:
    __slots__ = ("is_ranked", "spent_s", "user", "waiters")

    def __init__(self, user: Hashable) -> None:
        self.user = user
        self.waiters = OrderedDict[Waiter, None]()
        self.spent_s = 0.0
        self.is_ranked = False


class Scheduler:
    def __init__(self, limits: Limits) -> None:
        # Until this time a read may be handled at once. It is 0 while any connection waits.
        self.free_until = 0.0
        self.waits = 0
        self._free_s = limits.free_reading_s
        self._loop = asyncio.get_running_loop()
        self._run_due = self._accepted = False
        self._queues: dict[tuple[Hashable, Lane], Queue] = {}
        self._ranking: list[tuple[float, int, Queue]] = []
        self._serial = itertools.count()
        # What the queue served last had spent. A queue that was empty starts here, so idleness earns no credit.
        self._level_s = 0.0
        self._accept_until = self._review_at = self._free_until_cpu_s = 0.0
        self._spent_since_review = defaultdict[Hashable, float](float)

    @property
    def waiting(self) -> int:
        return sum(len(queue.waiters) for _, _, queue in self._ranking)

    def renew(self) -> bool:
        """`free_until` has passed. Move it on, unless connections wait or this iteration has had its CPU time."""
        if self._accepted:
            return False
        cpu_s = thread_time()
        if not self._run_due:
            self._free_until_cpu_s = cpu_s + self._free_s
            self._run_soon()
        elif cpu_s >= self._free_until_cpu_s:
            return False
        # The process may only have been paused, as on a busy node. Turns would then add to each request's CPU.
        self.free_until = monotonic() + self._free_until_cpu_s - cpu_s
        return True

    def accepted(self) -> None:
        """A client has connected, and more may be in the listener's backlog."""
        self._accepted = True
        if not self._ranking:
            self.free_until = monotonic() + min(self._free_s, FREE_AFTER_ACCEPT_S)
            self._run_soon()

    def wait(self, waiter: Waiter, user: Hashable, lane: Lane) -> Queue:
        if (queue := self._queues.get((user, lane))) is None:
            queue = self._queues[user, lane] = Queue(user)
        queue.waiters[waiter] = None
        self.waits += 1
        if not queue.is_ranked:
            self.free_until = self._free_until_cpu_s = 0.0
            queue.spent_s = max(queue.spent_s, self._level_s)
            self._rank(queue)
            self._run_soon()
        return queue

    def _rank(self, queue: Queue) -> None:
        queue.is_ranked = True
        heapq.heappush(self._ranking, (queue.spent_s, next(self._serial), queue))

    def _run_soon(self) -> None:
        if not self._run_due:
            self._run_due = True
            self._loop.call_soon(self._run)

    def _run(self) -> None:
        accepted, self._accepted = self._accepted, False
        try:
            # While connections keep arriving, accepting them gets as much time as the turns did.
            if self._ranking and not (accepted and monotonic() < self._accept_until):
                self._give_turns()
        finally:
            self._run_due = False
            if self._ranking:
                self._run_soon()

    def _give_turns(self) -> None:
        began = now = monotonic()
        while self._ranking and now - began < TURNS_S:
            now = self._serve(heapq.heappop(self._ranking)[2], now + QUANTUM_S)
        self._accept_until = now + (now - began)
        if now >= self._review_at:
            self._review(now)

    def _serve(self, queue: Queue, until: float) -> float:
        """Give turns to one queue, charge it for them, and return the time."""
        # CPU time, so that nobody pays for a pause of the process, as when its container is throttled.
        self._level_s, cpu_before_s = queue.spent_s, thread_time()
        try:
            while queue.waiters:
                queue.waiters.popitem(last=False)[0].take_turn()
                if monotonic() >= until:
                    break
        finally:
            cost_s = thread_time() - cpu_before_s
            queue.spent_s += cost_s
            self._spent_since_review[queue.user] += cost_s
            queue.is_ranked = False
            if queue.waiters:
                self._rank(queue)
        return monotonic()

    def _review(self, now: float) -> None:
        """Forget the users that have nothing waiting, and name the heaviest if the core has been short."""
        self._review_at = now + REVIEW_S
        self._queues = {key: queue for key, queue in self._queues.items() if queue.is_ranked}
        spent = self._spent_since_review
        if (total_s := sum(spent.values())) > REVIEW_S / 2:
            user = max(spent, key=spent.__getitem__)
            log.warning("connections took turns for %.1f s of CPU; %.1f s went to %s", total_s, spent[user], user)
        spent.clear()
