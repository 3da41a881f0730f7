"""HTTP/2 connections to pods, each shared by as many streams as the pod allows."""

import asyncio
from contextlib import suppress

from activator.client_request import outcome_of
from activator.cpu.scheduler import Scheduler
from activator.framer import ErrorCode, Event, InformationalResponseReceived, ResponseReceived, SettingsReceived
from activator.http2.connection import Connection
from activator.limits import Limits
from activator.memory import sockets
from activator.memory.limiter import MemoryLimiter
from activator.pods.backends import Backend
from activator.request import Refusal
from activator.supervision import FailureLog
from activator.tls.dialer import Dialer

SETTINGS_TIMEOUT_S = 5.0
NOT_HTTP2 = Refusal(502, "the request is HTTP/2, and the pod does not speak it; send HTTP/1.1, or serve h2c")


class PodConnection(Connection):
    def __init__(self, limits: Limits, memory: MemoryLimiter, cpu: Scheduler, address: tuple[str, int]) -> None:
        super().__init__(limits, memory, cpu, client_side=True)
        self.address = address
        # Set once the pod's settings have come, or the connection has ended.
        self.settings_received = asyncio.Event()
        self.received_data = self.speaks_http2 = self.retired = False
        self._most_streams = 0
        self.idle_since: float | None = None

    @property
    def has_room(self) -> bool:
        is_open = not self.retired and self.framer.can_open_stream and not self.transport.is_closing()
        return is_open and len(self.streams) < self._most_streams

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        sockets.bound_buffers(self.transport, to_pod=True)

    def receive(self, data: bytes) -> None:
        self.received_data = True
        super().receive(data)

    @property
    def awaits_reply(self) -> bool:
        return bool(self.streams)

    def handle(self, event: Event) -> None:
        if type(event) is ResponseReceived:
            if stream := self.streams.get(event.stream_id):
                stream.receive_reply(event.headers, event.end_stream)
            return
        if type(event) is InformationalResponseReceived and (stream := self.streams.get(event.stream_id)):
            stream.receive_interim(event.headers)
        elif type(event) is SettingsReceived:
            self._most_streams = min(self.framer.read_peer_settings(), self.limits.streams)
            self.speaks_http2 = True
            self.settings_received.set()
        super().handle(event)

    def lost(self) -> None:
        self.settings_received.set()
        super().lost()


class Pool:
    def __init__(self, limits: Limits, memory: MemoryLimiter, cpu: Scheduler, dialer: Dialer) -> None:
        self._limits, self._memory, self._cpu, self._dialer = limits, memory, cpu, dialer
        self._failures = FailureLog()
        self._connections: dict[Backend, list[PodConnection]] = {}
        self._dials: dict[Backend, asyncio.Task[PodConnection | Refusal | None]] = {}

    def take(self, backend: Backend) -> PodConnection | None:
        for connection in self._connections.get(backend, ()):
            if connection.address == backend.address and connection.has_room:
                connection.idle_since = None
                return connection
        return None

    async def dial(self, backend: Backend) -> PodConnection | Refusal | None:
        """Add connections, one at a time, until one has room. Requests that wait for the same pod share each dial."""
        while backend.usable:
            if connection := self.take(backend):
                return connection
            if backend not in self._dials:
                self._dials[backend] = asyncio.create_task(self._dial(backend))
            if not isinstance(outcome := await asyncio.shield(self._dials[backend]), PodConnection):
                return outcome
        return None

    def sweep(self, now: float) -> None:
        """Close the connections with no stream that have idled too long, or are of no more use."""
        for backend, connections in list(self._connections.items()):
            for each in connections:
                each.retired = each.retired or each.framer.is_worn_out
                if not each.streams:
                    each.idle_since = each.idle_since or now
                    if not (backend.usable and each.has_room and now - each.idle_since < self._limits.pod_idle_s):
                        each.close(ErrorCode.NO_ERROR)
            connections[:] = [each for each in connections if not each.transport.is_closing()]
            if not connections:
                del self._connections[backend]

    def close(self) -> None:
        for dial in self._dials.values():
            dial.cancel()
        for connections in self._connections.values():
            for each in connections:
                each.transport.abort()

    async def _dial(self, backend: Backend) -> PodConnection | Refusal | None:
        try:
            return await outcome_of(self._connect(backend), backend, self._failures)
        finally:
            del self._dials[backend]

    async def _connect(self, backend: Backend) -> PodConnection | Refusal | None:
        connection = PodConnection(self._limits, self._memory, self._cpu, backend.address)
        try:
            await self._dialer.connect(connection, backend.address, backend.tls_name, http2=True)
        except TimeoutError:
            # uvloop does not report the loss of a connection that was made just as its time ran out.
            self._memory.release(connection)
            raise
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTINGS_TIMEOUT_S):
                await connection.settings_received.wait()
        if connection.speaks_http2 and connection.has_room:
            self._connections.setdefault(backend, []).append(connection)
            return connection
        connection.close()
        return NOT_HTTP2 if connection.received_data and not connection.speaks_http2 else None
