"""Serves the link over websockets, to activators that show their token."""

import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial

from websockets.asyncio.server import Server, ServerConnection, broadcast, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from autoscaler.controller.link.link import Connection, Link
from autoscaler.controller.metrics import LINK_DROPPED
from autoscaler.wire.ports import LINK_AUDIENCE, MAX_FRAME_BYTES


def serve_link(
    link: Link, authenticate: Callable[[str, str], Awaitable[str | None]], on: socket.socket, tls: ssl.SSLContext | None
) -> AbstractAsyncContextManager[Server]:
    """`authenticate` returns the pod for an Authorization header and an address, or None."""

    async def check(websocket: ServerConnection, request: Request) -> Response | None:
        pod = await authenticate("".join(request.headers.get_all("Authorization")), websocket.remote_address[0])
        if pod is None:
            LINK_DROPPED.labels("connection").inc()
            return websocket.respond(401, f"show an activator's token for the audience {LINK_AUDIENCE}\n")
        websocket.username = pod
        return None

    async def follow(websocket: ServerConnection) -> None:
        await link.serve(Connection(websocket.username, partial(_receive, websocket), partial(broadcast, [websocket])))

    return serve(
        follow, sock=on, ssl=tls, process_request=check, compression=None, max_size=MAX_FRAME_BYTES, close_timeout=1
    )


async def _receive(websocket: ServerConnection) -> bytes | str | None:
    try:
        return await websocket.recv()
    except ConnectionClosed:
        return None
