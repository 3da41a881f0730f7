"""A follower's websocket to one peer, on which it asks for slots in the revisions that the peer leads."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from itertools import count
from typing import Protocol

import aiohttp

from activator.peers.slot_messages import (
    HEARTBEAT_S,
    LARGEST_FRAME_BYTES,
    Decline,
    Grant,
    Refuse,
    Sender,
    decode_from_leader,
)
from activator.supervision import FailureLog

log = logging.getLogger(__name__)


class Listener(Protocol):
    def answered(self, answer: Grant | Refuse | Decline) -> None: ...

    def channel_closed(self) -> None: ...


class SlotChannel:
    """It is used once. Its id lets any activator tell whether a leader still counts the slots granted on it."""

    def __init__(self, session: aiohttp.ClientSession, base_url: str) -> None:
        self.id = secrets.token_hex(8)
        self.is_open = False
        self.listeners: dict[int, Listener] = {}
        self.next_number: Callable[[], int] = count().__next__
        self._sender, self._failures = Sender(), FailureLog()
        self.send = self._sender.send
        self.task = asyncio.create_task(self._run(session, f"{base_url}/slots/{self.id}"))

    async def _run(self, session: aiohttp.ClientSession, url: str) -> None:
        try:
            async with session.ws_connect(url, heartbeat=HEARTBEAT_S, max_msg_size=LARGEST_FRAME_BYTES) as socket:
                await self._exchange_frames(socket)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            log.debug("no slots from %s (%r); relaying requests instead", url, error)

    async def _exchange_frames(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        sending, self.is_open = asyncio.create_task(self._sender.run(socket.send_bytes)), True
        try:
            while (frame := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
                for answer in decode_from_leader(frame.data):
                    try:
                        if listener := self.listeners.get(answer.number):
                            listener.answered(answer)
                    except Exception:
                        self._failures.exception("using a slot")
        finally:
            self.is_open = False
            sending.cancel()
            for listener in list(self.listeners.values()):
                try:
                    listener.channel_closed()
                except Exception:
                    self._failures.exception("taking back a request from its leader")
