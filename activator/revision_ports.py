"""Listens on the port of each revision that Knative did not make, as the controllers' tables say."""

import asyncio
import errno
import logging
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from activator.routing.router import Router
from activator.routing.table import Entrance
from activator.server import Server
from autoscaler.kube.resources import Key
from autoscaler.wire.port_table import REVISION_PORTS, Assignment, PortTable, as_bits

log = logging.getLogger(__name__)

RETRY_S = 1.0
# Ports are opened and closed for this long before requests get a turn.
LONGEST_RUN_S = 0.002
_HAS_IPV6 = socket.has_dualstack_ipv6()


class _Listener(NamedTuple):
    server: asyncio.Server
    entrance: Entrance


class RevisionPorts:
    def __init__(self, server: Server, router: Router, report: Callable[[bytes], None]) -> None:
        """`report` is told the open ports whenever they have changed."""
        self._server, self._router, self._report = server, router, report
        self._tables: dict[int, tuple[Assignment, ...]] = {}
        self._wanted: dict[int, Key] = {}
        self._listeners: dict[int, _Listener] = {}
        self._ports_by_key: dict[Key, int] = {}
        self._due: set[int] = set()
        self._host: str | None = None
        self._is_open, self._changed = asyncio.Event(), asyncio.Event()
        # The ports that could not be opened, and are tried again.
        self.failed: set[int] = set()

    def __len__(self) -> int:
        return len(self._listeners)

    def port_of(self, key: Key) -> int | None:
        """The revision's port, if it is open."""
        return self._ports_by_key.get(key)

    def table_changed(self, old: PortTable | None, new: PortTable | None) -> None:
        if new is None or new.assignments is None:
            log.warning("a table of ports is gone or cannot be read; its ports stay as they are")
            return
        before, after = set(self._tables.get(new.shard, ())), set(new.assignments)
        self._tables[new.shard] = new.assignments
        for entry in before - after:
            self._wanted.pop(entry.port, None)
            self._router.set_port_use(entry.key, None)
            self._due.add(entry.port)
        for entry in after - before:
            self._router.set_port_use(key := entry.key, entry.use)
            if entry.use != "released" and entry.port in REVISION_PORTS:
                self._wanted[entry.port] = key
                self._due.add(entry.port)
        self._changed.set()

    async def open(self, host: str | None) -> None:
        """Try each port in the tables, and follow them from then on. No host means every address."""
        self._host = host
        await self._settle_all()
        self._is_open.set()

    async def run(self) -> None:
        await self._is_open.wait()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(RETRY_S if self.failed else None):
                    await self._changed.wait()
            await self._settle_all()

    def close(self) -> None:
        for port in list(self._listeners):
            self._close(port)

    async def _settle_all(self) -> None:
        self._changed.clear()
        due, self._due, paused_at = self._due | self.failed, set(), monotonic()
        for port in due:
            await self._settle(port)
            if monotonic() - paused_at > LONGEST_RUN_S:
                await asyncio.sleep(0)
                paused_at = monotonic()
        self._report(as_bits(self._listeners))

    async def _settle(self, port: int) -> None:
        key, listener = self._wanted.get(port), self._listeners.get(port)
        if listener and listener.entrance.revision != key:
            self._close(port)
        try:
            if key and port not in self._listeners:
                await self._open(port, key)
        except OSError as error:
            if port not in self.failed:
                log.warning("cannot listen on port %d for %s (%s); retrying", port, key, error.strerror)
            self.failed.add(port)
        else:
            self.failed.discard(port)

    async def _open(self, port: int, key: Key) -> None:
        if len(self._listeners) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 > 0:
            raise OSError(errno.EMFILE, "half of the open files are kept for connections; raise the container's limit")
        entrance = Entrance(key)
        self._listeners[port] = _Listener(await self._server.serve(_bind(self._host, port), entrance), entrance)
        self._ports_by_key[key] = port

    def _close(self, port: int) -> None:
        server, entrance = self._listeners.pop(port)
        server.close()
        entrance.released = True
        if entrance.revision and self._ports_by_key.get(entrance.revision) == port:
            del self._ports_by_key[entrance.revision]


def _bind(host: str | None, port: int) -> socket.socket:
    """One socket serves IPv4 and IPv6. asyncio would open two."""
    if host is None and _HAS_IPV6:
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server((host or "", port))
