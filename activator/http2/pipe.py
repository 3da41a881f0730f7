"""One direction of a stream. For back-pressure, the sender gets flow-control credit only for bytes passed on."""

from activator.framer import Headers
from activator.http2.connection import Connection
from activator.limits import KIB

# A body whose receiver has kept up for this long gets a wider window. The default of 64 KiB would slow it down.
WIDEN_AFTER_BYTES = 256 * KIB
WIDE_WINDOW = 1024 * KIB


class Pipe:
    """`sender` and `receiver` are connections, each with its own id for the stream. The pod's may be None."""

    __slots__ = (
        "_passed", "_unacknowledged", "buffer", "delivered", "ended", "receiver", "receiver_id", "sender",
        "sender_id", "trailers",
    )  # fmt: skip

    def __init__(self, sender: Connection | None, sender_id: int, ended: bool) -> None:
        self.sender, self.sender_id = sender, sender_id
        self.receiver: Connection | None = None
        self.receiver_id = self._unacknowledged = self._passed = 0
        self.buffer = bytearray()
        self.trailers: Headers | None = None
        # `ended`: the sender has finished. `delivered`: the receiver has been sent END_STREAM.
        self.ended, self.delivered = ended, False

    def rewind(self, sent: bytes) -> None:
        """Put back bytes that a pod refused, to send them again."""
        self.buffer[:0] = sent
        self.delivered = False

    def pump(self, data: bytes = b"") -> bytes:
        """Take in `data`, pass on as much as the receiver has room for, and return that."""
        self._unacknowledged += len(data)
        receiver, buffer = self.receiver, self.buffer
        if receiver is None or receiver.blocked or self.delivered:
            buffer += data
            return b""
        framer = receiver.framer
        if buffer or data:
            room = framer.room(self.receiver_id)
            if buffer or len(data) > room:
                buffer += data
                data = bytes(buffer[:room])
                del buffer[:room]
        self.delivered = self.ended and not buffer
        if self.delivered and self.trailers:
            if data:
                framer.send_data(self.receiver_id, data, False)
            framer.send_trailers(self.receiver_id, self.trailers)
        elif data or self.delivered:
            framer.send_data(self.receiver_id, data, self.delivered)
        else:
            return b""
        receiver.flush_soon(len(data))
        if (credit := self._unacknowledged - len(buffer)) > 0 and (sender := self.sender):
            self._unacknowledged -= credit
            sender.framer.acknowledge(self.sender_id, credit)
            if not self.ended:
                if self._passed < WIDEN_AFTER_BYTES <= self._passed + credit:
                    sender.framer.set_window(self.sender_id, WIDE_WINDOW)
                self._passed += credit
                sender.flush_soon()
        return data

    def drop_sender(self) -> None:
        """What is still buffered stops counting against the window that the sender's streams share."""
        if self._unacknowledged and self.sender:
            self.sender.framer.acknowledge(self.sender_id, self._unacknowledged)
        self.sender, self._unacknowledged = None, 0
