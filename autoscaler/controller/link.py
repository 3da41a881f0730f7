"""The controller's end of the link: reports come up, and cordons go down."""

import asyncio
import logging
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from google.protobuf.message import DecodeError
from websockets.asyncio.server import Server, ServerConnection, broadcast, serve
from websockets.exceptions import ConnectionClosed

from autoscaler.kube.resources import Key
from autoscaler.wire import link_pb2
from autoscaler.wire.ports import MAX_FRAME_BYTES

log = logging.getLogger(__name__)

# An activator sends a frame each second.
SILENCE_S = 5.0


class Listener(Protocol):
    def activator_joined(self, name: str) -> None: ...
    def activator_left(self, name: str) -> None: ...
    def reported(self, activator: str, frame: link_pb2.WireStatMessages) -> None: ...


class Link:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._connections: set[ServerConnection] = set()
        self._by_name: dict[str, ServerConnection] = {}
        self._cordons: dict[Key, Mapping[str, int]] = {}

    async def listen(self, on: socket.socket) -> Server:
        return await serve(self._serve, sock=on, compression=None, max_size=MAX_FRAME_BYTES, close_timeout=1)

    def cordon(self, key: Key, cordons: Mapping[str, int]) -> None:
        """Set a revision's cordons, as pod UID to token."""
        if cordons == self._cordons.get(key, {}):
            return
        self._cordons[key] = cordons
        broadcast(self._connections, _directives({key: cordons}, complete=False))
        if not cordons:
            del self._cordons[key]

    async def _serve(self, connection: ServerConnection) -> None:
        self._connections.add(connection)
        broadcast([connection], _directives(self._cordons, complete=True))
        name = None
        try:
            with suppress(ConnectionClosed, TimeoutError):
                while True:
                    async with asyncio.timeout(SILENCE_S):
                        frame = _decode(await connection.recv())
                    if frame is None:
                        continue
                    if name is None and frame.activator:
                        name = frame.activator
                        self._by_name[name] = connection
                        self._listener.activator_joined(name)
                    if name is None or self._by_name.get(name) is connection:
                        self._listener.reported(name or "", frame)
        finally:
            self._connections.remove(connection)
            if name and self._by_name.get(name) is connection:
                del self._by_name[name]
                self._listener.activator_left(name)


def _decode(data: bytes | str) -> link_pb2.WireStatMessages | None:
    with suppress(DecodeError):
        if isinstance(data, bytes):
            return link_pb2.WireStatMessages.FromString(data)
    log.warning("dropped a frame that is not a WireStatMessages")
    return None


def _directives(cordons: Mapping[Key, Mapping[str, int]], *, complete: bool) -> bytes:
    revisions = [
        link_pb2.Directive(namespace=key.namespace, name=key.name, cordons=pods) for key, pods in cordons.items()
    ]
    return link_pb2.Directives(revisions=revisions, complete=complete).SerializeToString()
