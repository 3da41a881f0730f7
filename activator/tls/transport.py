"""TLS between a TCP transport and a protocol.

asyncio's own TLS cannot half-close, hides what it buffers from the memory limiter, keeps over 256 KiB for a connection
that once was busy, and shows a connection to its protocol, and so to our limits, only after the handshake.
"""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from activator.cpu.protocol import FairProtocol
from activator.limits import KIB

# OpenSSL's state, and the two buffers here. The buffers never shrink, so they get one record's worth at a time.
TLS_BYTES = 64 * KIB
RECORD_BYTES = 16 * KIB
# Records may be tiny, and each costs a call, so decrypting yields its turn once it has passed this many.
RECORDS_A_TURN = 256


class HandshakeError(Exception):
    """The peer was reached, but is not trusted or does not speak TLS 1.3."""


class TlsTransport(FairProtocol, asyncio.Transport):
    """`on_handshake` gets the finished session, or the error."""

    def __init__(
        self,
        protocol: FairProtocol,
        context: ssl.SSLContext,
        *,
        server_name: str | None = None,
        on_handshake: Callable[[ssl.SSLObject | Exception], None] | None = None,
    ) -> None:
        """With no `server_name`, this is the server's end."""
        super().__init__(protocol.cpu)
        self._protocol, self._on_handshake = protocol, on_handshake
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._established = self._sent_eof = self._saw_eof = False
        self._early = b""

    # From the TCP transport.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._protocol.connection_made(self)
        self.receive(b"")

    def receive(self, data: bytes) -> None:
        plain: list[bytes] = []
        ended = False
        try:
            for start in range(0, len(data) or 1, RECORD_BYTES):
                if len(plain) > RECORDS_A_TURN:
                    self.yield_turn(data[start:])
                    break
                self._incoming.write(data[start : start + RECORD_BYTES])
                ended = ended or self._decrypt(plain)
        except ssl.SSLError as error:
            self._flush()
            self._report(error)
            self.transport.abort()
            return
        self._flush()
        if plain:
            self._protocol.data_received(b"".join(plain))
            self.user = self._protocol.user
        if ended:
            self.ended()

    def ended(self) -> None:
        if not self._saw_eof:
            self._saw_eof = True
            self._protocol.eof_received() if self._established else self.transport.close()

    def kept(self, size: int) -> None:
        self._protocol.kept(size)

    @property
    def awaits_reply(self) -> bool:
        return self._protocol.awaits_reply

    def lost(self) -> None:
        self._report(ConnectionResetError("the connection closed during the handshake"))
        # With no error, because what the socket still held has been salvaged here.
        self._protocol.connection_lost(None)
        # The protocol refers to this transport, and the cycle would keep OpenSSL's memory until a collection.
        self._protocol = FairProtocol(self.cpu)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    # From the protocol.

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._sent_eof or self.transport.is_closing():
            return
        if not self._established:
            self._early += data
            return
        records = []
        for start in range(0, len(data), RECORD_BYTES):
            self._session.write(data[start : start + RECORD_BYTES])
            records.append(self._outgoing.read())
        self.transport.write(b"".join(records))

    def write_eof(self) -> None:
        self._notify_close()
        self.transport.write_eof()

    def close(self) -> None:
        self._notify_close()
        self.transport.close()

    def abort(self) -> None:
        self.transport.abort()

    def is_closing(self) -> bool:
        return self.transport.is_closing()

    def pause_reading(self) -> None:
        self.set_full(True)

    def resume_reading(self) -> None:
        self.set_full(False)

    def get_write_buffer_size(self) -> int:
        return self.transport.get_write_buffer_size()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self.transport.set_write_buffer_limits(high, low)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self.transport.get_extra_info(name, default)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = cast(FairProtocol, protocol)

    def _decrypt(self, plain: list[bytes]) -> bool:
        """Returns whether the peer has said that it will send no more."""
        try:
            if not self._established:
                self._session.do_handshake()
                self._established = True
                self._flush()
                self._report(self._session)
                self.write(self._early)
            while piece := self._session.read(RECORD_BYTES):
                plain.append(piece)
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLZeroReturnError:
            pass
        return True

    def _flush(self) -> None:
        if (data := self._outgoing.read()) and not self._sent_eof and not self.transport.is_closing():
            self.transport.write(data)

    def _notify_close(self) -> None:
        if self._established and not self._sent_eof:
            # `unwrap` raises, to ask for the peer's notice in return, which is not waited for.
            with suppress(ssl.SSLError):
                self._session.unwrap()
            self._flush()
        self._sent_eof = True

    def _report(self, outcome: ssl.SSLObject | Exception) -> None:
        if report := self._on_handshake:
            self._on_handshake = None
            report(outcome)
