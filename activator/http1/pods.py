"""Connections to pods, and the pool that keeps them between requests."""

import asyncio
import math
from typing import Protocol, cast

from activator.client_request import outcome_of
from activator.cpu.protocol import FairProtocol
from activator.cpu.scheduler import Scheduler
from activator.http1.reader import ReplyReader
from activator.limits import Limits
from activator.memory import sockets
from activator.memory.limiter import MemoryLimiter, State, Usage
from activator.pods.backends import Backend
from activator.request import Refusal
from activator.supervision import FailureLog
from activator.tls.dialer import Dialer
from activator.tls.transport import TLS_BYTES

MOST_IDLE_PER_POD = 1024


class ReplyHandler(Protocol):
    """The exchange that is using a pod connection."""

    def reply_received(self, pod: "PodConnection", data: bytes) -> None: ...

    def reply_kept(self, size: int) -> None:
        """More of the reply waits for the connection's turn."""

    def pod_unblocked(self) -> None:
        """The connection can take more of the request."""

    def pod_left(self, *, cleanly: bool) -> None:
        """The pod closed the connection or, if not `cleanly`, the connection broke."""


class PodConnection(FairProtocol):
    """Carries one exchange at a time."""

    __slots__ = ("address", "blocked", "exchange", "idle_since", "reader", "reused")

    def __init__(self, cpu: Scheduler, address: tuple[str, int]) -> None:
        super().__init__(cpu)
        self.address = address
        self.reader = ReplyReader()
        self.exchange: ReplyHandler | None = None
        self.blocked = False
        self.reused = False
        self.idle_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        sockets.bound_buffers(self.transport, to_pod=True)

    def receive(self, data: bytes) -> None:
        if self.exchange:
            self.exchange.reply_received(self, data)
        else:
            # No request is in flight, so this is a 408 before a close, or extra bytes after an earlier reply.
            self.transport.abort()

    def kept(self, size: int) -> None:
        if self.exchange:
            self.exchange.reply_kept(size)

    @property
    def awaits_reply(self) -> bool:
        return self.exchange is not None

    def ended(self) -> None:
        if self.exchange:
            self.exchange.pod_left(cleanly=True)
        self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        # The exchange goes on until the reply has had its turns, and must write no more.
        self.blocked = True
        super().connection_lost(error)

    def lost(self) -> None:
        if self.exchange:
            self.exchange.pod_left(cleanly=False)

    def pause_writing(self) -> None:
        self.blocked = True

    def resume_writing(self) -> None:
        self.blocked = False
        if self.exchange:
            self.exchange.pod_unblocked()


class Pool:
    def __init__(self, limits: Limits, memory: MemoryLimiter, cpu: Scheduler, dialer: Dialer) -> None:
        self._limits, self._memory, self._cpu, self._dialer = limits, memory, cpu, dialer
        self._failures = FailureLog()
        # The most recently used come last.
        self._idle: dict[Backend, list[PodConnection]] = {}

    def take(self, backend: Backend, now: float, *, repeatable: bool) -> PodConnection | None:
        """Return an idle connection. A request that cannot be retried gets only a recently used one."""
        idle = self._idle.get(backend)
        oldest_s = self._limits.pod_idle_s if repeatable else self._limits.pod_fresh_s
        while idle:
            connection = idle.pop()
            is_open = connection.address == backend.address and not (
                connection.queue or connection.transport.is_closing()
            )
            if is_open and now - connection.idle_since < oldest_s:
                return connection
            connection.transport.close()
        return None

    def put(self, backend: Backend, connection: PodConnection, now: float) -> None:
        if (idle := self._idle.get(backend)) is None:
            idle = self._idle[backend] = []
        if len(idle) < MOST_IDLE_PER_POD and not connection.last_calls:
            connection.reused, connection.idle_since = True, now
            idle.append(connection)
        else:
            connection.transport.close()

    async def dial(self, backend: Backend) -> PodConnection | Refusal | None:
        return await outcome_of(self._connect(backend), backend, self._failures)

    async def _connect(self, backend: Backend) -> PodConnection | None:
        connection = PodConnection(self._cpu, backend.address)
        await self._dialer.connect(connection, backend.address, backend.tls_name)
        if not backend.usable:
            connection.transport.close()
        return None if connection.transport.is_closing() else connection

    def usage(self) -> Usage | None:
        size = sum(
            len(idle) * (sockets.SOCKET_BYTES + TLS_BYTES * bool(backend.tls_name))
            for backend, idle in self._idle.items()
        )
        return Usage(None, State.IDLE, size) if size else None

    def shed(self) -> None:
        self.sweep(math.inf)

    def sweep(self, now: float) -> None:
        """Close the connections that have idled too long, and connections to pods that are out of use."""
        for backend, idle in list(self._idle.items()):
            for connection in idle:
                if not backend.usable or now - connection.idle_since >= self._limits.pod_idle_s:
                    connection.transport.close()
            idle[:] = [connection for connection in idle if not connection.transport.is_closing()]
            if not idle:
                del self._idle[backend]
        self._memory.touch(self)
