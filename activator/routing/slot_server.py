"""The leader's end of a slot channel. A follower's request waits in the revision's queue like any other."""

import asyncio
from collections.abc import Callable

import aiohttp
from aiohttp import web

from activator.peers.roster import Peers
from activator.peers.slot_messages import (
    HEARTBEAT_S,
    LARGEST_FRAME_BYTES,
    Ask,
    Decline,
    Grant,
    Refuse,
    Release,
    Sender,
    decode_from_follower,
)
from activator.pods.backends import Backend
from activator.queue.revision import Revision
from activator.request import ProxiedRequest, Refusal
from activator.supervision import FailureLog
from autoscaler.kube.resources import Key

CLOSE_TIMEOUT_S = 0.5


class RemoteRequest(ProxiedRequest):
    """It ends when the follower releases it, which also applies the time-outs."""

    __slots__ = ("_number", "_sender")
    is_remote = True

    def __init__(self, ask: Ask, sender: Sender) -> None:
        super().__init__(ask.ignored_path, ask.size)
        self._number, self._sender = ask.number, sender

    @property
    def has_body(self) -> bool:
        return False

    def field(self, name: bytes) -> bytes | None:
        return None

    def start(self, backend: Backend) -> None:
        self._sender.send(Decline(self._number) if backend.relay_fields else Grant(self._number, backend.pod.uid))

    def answer(self, refusal: Refusal) -> None:
        self._sender.send(Refuse(self._number, refusal.status, refusal.reason))


class SlotServer:
    def __init__(self, find: Callable[[Key], Revision | None], peers: Peers) -> None:
        self._find, self._peers = find, peers
        self._handlers: set[asyncio.Task[None]] = set()
        self._failures = FailureLog()

    async def serve(self, request: web.Request, follower: Key) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(
            timeout=CLOSE_TIMEOUT_S, heartbeat=HEARTBEAT_S, max_msg_size=LARGEST_FRAME_BYTES, compress=False
        )
        await socket.prepare(request)
        handler = asyncio.create_task(self._exchange_frames(socket, request.match_info["channel"], follower))
        self._handlers.add(handler)
        handler.add_done_callback(self._handlers.discard)
        await asyncio.wait([handler])
        return socket

    def close(self) -> None:
        for handler in self._handlers:
            handler.cancel()

    async def _exchange_frames(self, socket: web.WebSocketResponse, channel: str, follower: Key) -> None:
        sender = Sender()
        requests: dict[int, RemoteRequest] = {}
        sending = asyncio.create_task(sender.run(socket.send_bytes))
        self._peers.served_channels.add(channel)
        try:
            while (frame := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
                for message in decode_from_follower(frame.data):
                    try:
                        self._apply(message, requests, sender)
                    except Exception:
                        self._failures.exception(f"granting a slot to {follower.name}")
        finally:
            sending.cancel()
            self._peers.served_channels.discard(channel)
            _abandon(list(requests.values()), follower)

    def _apply(self, message: Ask | Release, requests: dict[int, RemoteRequest], sender: Sender) -> None:
        if isinstance(message, Release):
            if request := requests.pop(message.number, None):
                request.is_tunnel = message.was_tunnel
                request.leave(served=message.served)
        elif revision := self._find(Key(message.namespace, message.name)):
            request = requests[message.number] = RemoteRequest(message, sender)
            revision.submit(request, message.waited_s)
        else:
            sender.send(Decline(message.number))


def _abandon(requests: list[RemoteRequest], follower: Key) -> None:
    """The follower may be alive, and using its slots. They stay taken until an election's round has counted them."""
    # Those that wait go first, or they would be granted the others' slots.
    for request in sorted(requests, key=lambda each: each.backend is not None):
        if request.backend and isinstance(request.owner, Revision) and (election := request.owner.relay.election):
            election.after_asking(follower, request.leave)
        else:
            request.leave()
