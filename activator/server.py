"""The request ports, and what their connections share."""

import asyncio
import math
import socket
from collections.abc import Mapping
from functools import partial
from time import monotonic

from activator.cpu.scheduler import Scheduler
from activator.http1 import pods as http1_pods
from activator.http1.client import ClientConnection
from activator.http1.outbox import Outbox
from activator.http2 import client as http2_client
from activator.http2 import pods as http2_pods
from activator.interfaces import OpenConnection
from activator.limits import Limits
from activator.memory import sockets
from activator.memory.limiter import MemoryLimiter
from activator.request import NO_MEMORY, ProxiedRequest
from activator.routing.probes import answer_probe
from activator.routing.router import Router
from activator.routing.table import Entrance, Target
from activator.supervision import FailureLog
from activator.tls.certificates import Certificates
from activator.tls.dialer import Dialer
from activator.tls.transport import TlsTransport

ACCEPT_BACKLOG = 4096
DRAIN_POLL_S = 0.05


class Server:
    def __init__(self, router: Router, limits: Limits) -> None:
        self.router = router
        self.limits = limits
        self.memory = MemoryLimiter(limits)
        self.cpu = Scheduler(limits)
        self.certificates = Certificates()
        dialer = Dialer(self.certificates, limits.connect_timeout_s)
        self.pool = http1_pods.Pool(limits, self.memory, self.cpu, dialer)
        self.outbox = Outbox()
        self.http2_pool = http2_pods.Pool(limits, self.memory, self.cpu, dialer)
        self.connections: set[OpenConnection] = set()
        self.requests = 0
        self.draining = False
        self._listeners: list[asyncio.Server] = []
        self._failures = FailureLog()

    async def listen(self, host: str | None, port: int, *, tls: bool = False) -> int:
        """Open a shared port, and return its number. No host means every address, IPv4 and IPv6."""

        def connection() -> asyncio.Protocol:
            return TlsTransport(ClientConnection(self), self.certificates.server) if tls else ClientConnection(self)

        listener = await asyncio.get_running_loop().create_server(connection, host, port, backlog=ACCEPT_BACKLOG)
        self._listeners.append(listener)
        return int(listener.sockets[0].getsockname()[1])

    async def serve(self, listener: socket.socket, entrance: Entrance) -> asyncio.Server:
        """Accept requests on a revision's own port. The caller closes it."""
        connection = partial(ClientConnection, self, entrance)
        return await asyncio.get_running_loop().create_server(connection, sock=listener, backlog=ACCEPT_BACKLOG)

    def accept(self, connection: OpenConnection) -> bool:
        if len(self.connections) >= self.limits.connections:
            self.memory.free_connections(self.connections)
        self.connections.add(connection)
        self.cpu.accepted()
        return len(self.connections) <= self.limits.connections

    def receive(
        self, request: ProxiedRequest, entrance: Entrance, target: Target, probe: Mapping[bytes, bytes] | None
    ) -> None:
        route = self.router.find(target, entrance)
        if probe:
            for_knative = not entrance.revision and (route is None or route.from_knative)
            if answer := answer_probe(probe, healthy=self.router.synced and not self.draining, for_knative=for_knative):
                request.answer(answer)
                return
        self.requests += 1
        if self.memory.largest_users and self.router.key_of(route) in self.memory.largest_users:
            self.memory.refused += 1
            self.router.turn_away(request, route, NO_MEMORY)
        else:
            self.router.submit(request, route, target, entrance)

    def switch_to_http2(self, connection: OpenConnection, peer: bytes, received: bytes) -> None:
        successor = http2_client.ClientConnection(self, self.http2_pool, peer, connection.entrance)
        self.connections.remove(connection)
        self.memory.release(connection)
        self.connections.add(successor)
        connection.hand_over(successor, received)

    async def run(self) -> None:
        """Apply the connections' time limits and the memory allowance until cancelled."""
        while True:
            await asyncio.sleep(self.limits.sweep_s)
            now = monotonic()
            for pool in (self.pool, self.http2_pool):
                try:
                    pool.sweep(now)
                except Exception:
                    self._failures.exception("closing idle connections to pods")
            for connection in list(self.connections):
                try:
                    sockets.abort(connection.transport) if self._must_end(connection) else connection.sweep(now)
                except Exception:
                    # With no time limits, the connection could stay open for ever.
                    self._failures.exception("checking a client's connection")
                    sockets.abort(connection.transport)
            self.memory.sweep(now)

    def _must_end(self, connection: OpenConnection) -> bool:
        """A kept connection outlives its Service's addresses, so it is asked to reconnect before its revision goes."""
        entrance = connection.entrance
        if entrance.released or not entrance.revision:
            return entrance.released
        if route := self.router.find((b"", b"", b""), entrance):
            entrance.must_reconnect = route.is_leaving
        return entrance.must_reconnect and not route and not connection.busy

    async def drain(self) -> None:
        """Go on serving, with `Connection: close`, until requests have stopped coming and all are answered."""
        self.draining = True
        counted, last_request_at = self.requests, monotonic()
        while monotonic() - last_request_at < self.limits.shutdown_quiet_s or any(
            each.busy for each in self.connections
        ):
            await asyncio.sleep(DRAIN_POLL_S)
            if self.requests != counted:
                counted, last_request_at = self.requests, monotonic()

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()
        for connection in list(self.connections):
            connection.transport.abort()
        self.pool.sweep(math.inf)
        self.http2_pool.close()
