"""What the server and its client connections need from each other, so that HTTP code does not import the server."""

import asyncio
from collections.abc import Mapping
from typing import Protocol

from activator.cpu.protocol import FairProtocol
from activator.cpu.scheduler import Scheduler
from activator.limits import Limits
from activator.memory.limiter import Consumer, MemoryLimiter
from activator.request import ProxiedRequest
from activator.routing.table import Entrance, Target


class OpenConnection(Consumer, Protocol):
    """A client's connection, in either HTTP version."""

    transport: asyncio.Transport
    entrance: Entrance

    @property
    def busy(self) -> bool:
        """Whether exiting now would lose a request, or part of a reply."""

    def sweep(self, now: float) -> None:
        """Apply the connection's time limits. Called every `Limits.sweep_s`."""

    def hand_over(self, successor: FairProtocol, received: bytes) -> None: ...


class RequestServer(Protocol):
    """The server, as a connection in either HTTP version uses it."""

    limits: Limits
    memory: MemoryLimiter
    cpu: Scheduler
    connections: set[OpenConnection]
    draining: bool

    def accept(self, connection: OpenConnection) -> bool:
        """Track a new connection, and return whether there is room for it."""

    def receive(
        self, request: ProxiedRequest, entrance: Entrance, target: Target, probe: Mapping[bytes, bytes] | None
    ) -> None:
        """Route a request whose headers have arrived. `probe` holds those headers if the request is a probe."""
