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
    ChannelEnd,
    Decline,
    Grant,
    Refuse,
    decode_from_leader,
)
from activator.supervision import FailureLog

log = logging.getLogger(__name__)


class Listener(Protocol):
    def answered(self, answer: Grant | Refuse | Decline) -> None: ...

    def channel_closed(self) -> None: ...


class SlotChannel:
    """A channel is never reopened, so its id tells any activator whether a leader still counts the channel's slots."""

    def __init__(self, session: aiohttp.ClientSession, base_url: str) -> None:
        self.id = secrets.token_hex(8)
        self.is_open = False
        self.listeners: dict[int, Listener] = {}
        self.next_number: Callable[[], int] = count().__next__
        self._end, self._failures = ChannelEnd(), FailureLog()
        self.send = self._end.send
        self.task = asyncio.create_task(self._run(session, f"{base_url}/slots/{self.id}"))

    async def _run(self, session: aiohttp.ClientSession, url: str) -> None:
        try:
            async with session.ws_connect(url, heartbeat=HEARTBEAT_S, max_msg_size=LARGEST_FRAME_BYTES) as socket:
                await self._exchange_frames(socket)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            log.debug("no slots from %s (%r); relaying requests instead", url, error)

    def _answered(self, answer: Grant | Refuse | Decline) -> None:
        if listener := self.listeners.get(answer.number):
            listener.answered(answer)

    async def _exchange_frames(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self.is_open = True
        try:
            await self._end.run(socket, decode_from_leader, self._answered)
        finally:
            self.is_open = False
            for listener in list(self.listeners.values()):
                try:
                    listener.channel_closed()
                except Exception:
                    self._failures.exception("taking back a request from its leader")
