"""The request ports, and what their connections share."""

import asyncio
import math
from time import monotonic

from activator.http1.client import ClientConnection
from activator.http1.pods import Pool
from activator.limits import Limits
from activator.routing.router import Router

ACCEPT_BACKLOG = 4096
DRAIN_POLL_S = 0.05


class Server:
    def __init__(self, router: Router, limits: Limits) -> None:
        self.router = router
        self.limits = limits
        self.pool = Pool(limits)
        self.connections: set[ClientConnection] = set()
        self.requests = 0
        self.draining = False
        self._listeners: list[asyncio.Server] = []

    async def listen(self, host: str | None, port: int) -> int:
        """Accept requests, and return the port. No host means every address, IPv4 and IPv6."""
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(lambda: ClientConnection(self), host, port, backlog=ACCEPT_BACKLOG)
        self._listeners.append(listener)
        return int(listener.sockets[0].getsockname()[1])

    async def run(self) -> None:
        """Apply the connections' time limits until cancelled."""
        while True:
            await asyncio.sleep(self.limits.sweep_s)
            now = monotonic()
            self.pool.sweep(now)
            for connection in list(self.connections):
                connection.sweep(now)

    async def drain(self) -> None:
        """Go on serving, with `Connection: close`, until requests have stopped coming and all are answered."""
        self.draining = True
        seen, seen_at = self.requests, monotonic()
        while monotonic() - seen_at < self.limits.shutdown_quiet_s or any(each.busy for each in self.connections):
            await asyncio.sleep(DRAIN_POLL_S)
            if self.requests != seen:
                seen, seen_at = self.requests, monotonic()

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()
        for connection in list(self.connections):
            connection.transport.abort()
        self.pool.sweep(math.inf)
