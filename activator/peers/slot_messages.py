"""What a follower and a revision's leading activator tell each other about slots. A frame is a MessagePack list."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

# A connection whose peer misses a ping is closed after half as long again.
HEARTBEAT_S = 4.0
LARGEST_FRAME_BYTES = 16 * 2**20


class _Message(msgspec.Struct, array_like=True, tag=True, gc=False):
    """Releases run side by side, so a new field goes last and has a default."""

    # The follower's number for the request.
    number: int


class Ask(_Message):
    namespace: str
    name: str
    size: int
    waited_s: float
    # Only a path that is never load. Any other is the user's, and stays off this connection.
    ignored_path: bytes


class Release(_Message):
    """The request has ended, or no longer waits for this leader."""

    served: bool
    was_tunnel: bool


class Grant(_Message):
    pod_uid: str


class Refuse(_Message):
    status: int
    reason: str


class Decline(_Message):
    """This activator does not lead the revision."""


decode_from_follower = msgspec.msgpack.Decoder(list[Ask | Release]).decode
decode_from_leader = msgspec.msgpack.Decoder(list[Grant | Refuse | Decline]).decode


class Sender:
    """Sends all the messages of one iteration of the event loop as one frame."""

    def __init__(self) -> None:
        self._messages: list[_Message] = []
        self._has_messages = asyncio.Event()

    def send(self, message: _Message) -> None:
        self._messages.append(message)
        self._has_messages.set()

    async def run(self, send_frame: Callable[[bytes], Awaitable[None]]) -> None:
        """Returns once the connection has closed."""
        encode = msgspec.msgpack.Encoder().encode
        while await self._has_messages.wait():
            self._has_messages.clear()
            messages, self._messages = self._messages, []
            try:
                await send_frame(encode(messages))
            except ConnectionError:
                return
