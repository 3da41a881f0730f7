"""The base of every connection that carries requests: what arrives is handled at once, or in the connection's turns."""

import asyncio
import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from time import monotonic

from activator.cpu.scheduler import Lane, Queue, Scheduler
from activator.limits import KIB

# One turn of a connection that has carried no request yet. Anyone can open many of those, and each new one goes first.
ANONYMOUS_TURN_BYTES = KIB
# A connection that waits with this much, or with two reads, is not read until it has caught up.
THROTTLE_BYTES = 64 * KIB
SALVAGE_BYTES = 256 * KIB


class FairProtocol(asyncio.Protocol):
    """Calls `receive` with the bytes, then `ended` if the peer half-closes, and then `lost`, always in that order."""

    transport: asyncio.Transport

    def __init__(self, cpu: Scheduler, first_user: Hashable = None) -> None:
        self.cpu = cpu
        # The revision of the latest request pays for the turns. Until then `first_user` does, or the peer's address.
        self.user: Hashable = None
        self.first_user = first_user
        self.unread = b""
        # Where the connection waits for its turn, if it does.
        self.queue: Queue | None = None
        # Reading stops while there is no room for more, or while the scheduler is behind with this connection.
        self.full = self.throttled = False
        # `ended` and `lost`, if they came while the connection waited.
        self.last_calls: tuple[Callable[[], None], ...] = ()

    def receive(self, data: bytes) -> None:
        """Do a few milliseconds of work at most, and call `yield_turn` if more is left. `data` may then be empty."""
        raise NotImplementedError

    def ended(self) -> None:
        """The peer will send no more. The transport stays open."""
        raise NotImplementedError

    def lost(self) -> None:
        raise NotImplementedError

    def kept(self, size: int) -> None:
        """Up to `size` more bytes wait for a turn, which the memory limiter must hear of."""
        raise NotImplementedError

    @property
    def awaits_reply(self) -> bool:
        """Whether bytes that arrived before the connection broke are still of use."""
        return False

    def data_received(self, data: bytes) -> None:
        if monotonic() < self.cpu.free_until or self.cpu.renew():
            self.receive(data)
            return
        self.unread += data
        if self.queue or len(self.unread) >= THROTTLE_BYTES:
            self._set_reading(full=self.full, throttled=True)
        is_short_opening = self.user is None and len(self.unread) <= ANONYMOUS_TURN_BYTES
        self._wait(Lane.SHORT_OPENING if is_short_opening else Lane.NEW_READ)
        self.kept(len(data) + THROTTLE_BYTES * self.throttled)

    def eof_received(self) -> bool:
        self._call_last(self.ended)
        return True

    def connection_lost(self, error: Exception | None) -> None:
        if not self.awaits_reply:
            self.drop_unread()
        elif isinstance(error, OSError):
            # A pod that refuses an upload and closes makes our write fail, with its reply still unread.
            with suppress(OSError):
                self.yield_turn(after=os.read(self.transport.get_extra_info("socket").fileno(), SALVAGE_BYTES))
        self._call_last(self.lost)

    def set_full(self, full: bool) -> None:
        self._set_reading(full=full, throttled=self.throttled)

    def yield_turn(self, rest: bytes = b"", *, after: bytes = b"") -> None:
        """Go on in a later turn, with `rest` ahead of the unread bytes and `after` behind them."""
        self.unread = rest + self.unread + after
        self._wait(Lane.UNFINISHED)

    def take_turn(self) -> None:
        data, self.unread, self.queue = self.unread, b"", None
        if self.user is None:
            data, self.unread = data[:ANONYMOUS_TURN_BYTES], data[ANONYMOUS_TURN_BYTES:]
        try:
            self.receive(data)
        except Exception:
            # As the event loop does when a protocol raises.
            self.unread = b""
            self.transport.abort()
            raise
        finally:
            if self.unread:
                self._wait(Lane.UNFINISHED)
            elif not self.queue and (self.throttled or self.last_calls):
                self._catch_up()

    def drop_unread(self) -> None:
        """Call when no more bytes will be handled."""
        if self.queue:
            del self.queue.waiters[self]
        self.unread, self.queue, self.last_calls = b"", None, ()

    def hand_over(self, successor: "FairProtocol", received: bytes) -> None:
        """Give the transport to another protocol, with `received` ahead of what is unread."""
        unread, has_ended = self.unread, bool(self.last_calls)
        self.drop_unread()
        self._set_reading(full=False, throttled=False)
        self.transport.set_protocol(successor)
        successor.first_user = self.first_user
        successor.connection_made(self.transport)
        successor.data_received(received + unread)
        if has_ended:
            successor.eof_received()

    def _wait(self, lane: Lane) -> None:
        if not self.queue:
            user = self.user or self.first_user or (self.transport.get_extra_info("peername") or ("unknown",))[0]
            self.queue = self.cpu.wait(self, user, lane)

    def _call_last(self, call: Callable[[], None]) -> None:
        if self.queue:
            self.last_calls += (call,)
        else:
            call()

    def _catch_up(self) -> None:
        calls, self.last_calls = self.last_calls, ()
        self._set_reading(full=self.full, throttled=False)
        for call in calls:
            call()

    def _set_reading(self, *, full: bool, throttled: bool) -> None:
        if (full or throttled) != (self.full or self.throttled):
            (self.transport.pause_reading if full or throttled else self.transport.resume_reading)()
        self.full, self.throttled = full, throttled
