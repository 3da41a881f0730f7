"""A client's connection: idle, reading a head, in an exchange, or closing."""

import asyncio
import socket
import sys
from typing import cast

from activator.cpu.protocol import FairProtocol
from activator.http1.exchange import Exchange, Http1Server
from activator.http1.reader import MessageError, Reader
from activator.http1.reply import render_refusal
from activator.http1.request import Request
from activator.limits import KIB
from activator.memory import sockets
from activator.memory.limiter import State, Usage
from activator.request import Refusal
from activator.routing.table import Entrance

# Reading continues until this much is buffered. Reading is also how a waiting client's disconnect is noticed.
READ_AHEAD_BYTES = 64 * KIB
_HTTP2_OPENING = b"PRI * HTTP/2.0\r\n\r\n"
_TCP_ESTABLISHED = b"\x01"


class ClientConnection(FairProtocol):
    """Serves one request at a time; pipelined requests wait, unparsed, in the reader, and each takes a turn."""

    __slots__ = (
        "_blocked", "_closing", "_exchange", "_peer", "_quiet_since", "_saw_eof", "_used", "entrance", "reader",
        "server",
    )  # fmt: skip

    def __init__(self, server: Http1Server, entrance: Entrance | None = None) -> None:
        self.server, self.entrance = server, entrance or Entrance()
        super().__init__(server.cpu, self.entrance.revision)
        self.reader = Reader()
        self._exchange: Exchange | None = None
        self._peer = b"unknown"
        # When a sweep first saw the connection in its present state. Set there, so that requests read no clock.
        self._quiet_since: float | None = None
        self._blocked = self._closing = self._saw_eof = self._used = False

    @property
    def busy(self) -> bool:
        return bool(self._exchange or self.reader.buffer or self.unread or self.transport.get_write_buffer_size())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if peer := transport.get_extra_info("peername"):
            self._peer = peer[0].removeprefix("::ffff:").encode()
        sockets.bound_buffers(self.transport)
        if not self.server.accept(self):
            most = self.server.limits.connections
            self._reject(Refusal(503, f"this activator already has {most} connections; try again shortly"))
        self.server.memory.enforce(self, sockets.fixed_bytes(self.transport))

    def receive(self, data: bytes) -> None:
        if self._closing:
            self.unread = b""
            return
        if self.transport in self.server.outbox.pending:
            self.server.outbox.flush_one(self.transport)
        if not self.reader.buffer and self._used:
            self._quiet_since = None
        self.reader.buffer += data
        if self._exchange:
            self._exchange.relay_request()
            self.apply_backpressure()
        else:
            self._advance()
        self.server.memory.enforce(self, len(data))

    def kept(self, size: int) -> None:
        self.server.memory.enforce(self, size)

    def ended(self) -> None:
        self._saw_eof = True
        self.server.outbox.flush_one(self.transport)
        if self._exchange and self._exchange.pass_eof():
            return
        # Outside a tunnel a half-close looks the same as a disconnect, and Knative also treats it as one.
        self._end()
        self.close()

    def lost(self) -> None:
        self.server.connections.discard(self)
        self._end()
        self.server.memory.release(self)

    def pause_writing(self) -> None:
        self._blocked = True
        if self._exchange:
            self._exchange.client_blocked(True)

    def resume_writing(self) -> None:
        self._blocked = False
        if self._exchange:
            self._exchange.client_blocked(False)
        else:
            self.server.memory.touch(self)
            self._quiet_since = None
            self._advance()

    def apply_backpressure(self) -> None:
        """Read from the client only while there is room for what it sends."""
        full = len(self.reader.buffer) >= READ_AHEAD_BYTES and bool(self._exchange or self._blocked or self.queue)
        if full != self.full:
            self.set_full(full)
            self.server.memory.measure(self)

    def finish(self, *, keep_alive: bool) -> None:
        """The exchange has written all of its reply."""
        self._exchange = self._quiet_since = None
        if not keep_alive:
            self.close()
        elif self.reader.buffer:
            self.yield_turn()

    def close(self, *, reset: bool = False) -> None:
        self._exchange = None
        self._end()
        if self.transport.is_closing():
            return
        self.server.memory.touch(self)
        if reset:
            sockets.reset(self.transport)
        elif self._saw_eof and not sockets.unsent_bytes(self.transport):
            self.transport.close()
        else:
            # Closing on unread bytes would reset the connection, and the client might never see the reply. Closing on
            # unsent ones would leave them in the kernel, where they are no longer measured.
            self.transport.write_eof()
            self.apply_backpressure()

    def usage(self) -> Usage | None:
        if self not in self.server.connections:
            return None
        heap = sockets.fixed_bytes(self.transport) + sys.getsizeof(self.reader.buffer)
        queued = sockets.buffered_bytes(self)
        if self._exchange and (usage := self._exchange.usage()):
            user, state, exchange_heap, exchange_queued, arrived_at = usage
            return Usage(user, state, heap + exchange_heap, queued + exchange_queued, arrived_at)
        # The connection is not idle until the client has all of the last reply, which closing would lose.
        return Usage(
            None, State.STALLED if queued and sockets.unsent_bytes(self.transport) else State.IDLE, heap, queued
        )

    def shed(self) -> None:
        self.server.outbox.flush_one(self.transport)
        if exchange := self._exchange:
            exchange.shed()
        if self._blocked or not exchange:
            self._abort()

    def sweep(self, now: float) -> None:
        """Apply the time limits of a connection that is not in an exchange."""
        if self._exchange:
            if self.full and self._has_hung_up():
                self.transport.abort()
            return
        if self._quiet_since is None:
            self._quiet_since = now
        limits = self.server.limits
        unsent = self._blocked or (self._closing and sockets.unsent_bytes(self.transport))
        if unsent:
            limit_s = limits.flush_s
        elif self._closing:
            limit_s = 0 if self._saw_eof else limits.linger_s
        else:
            limit_s = limits.client_idle_s if self._used and not self.reader.buffer else limits.head_timeout_s
        if now - self._quiet_since < limit_s:
            return
        if self.reader.buffer and not unsent:
            self._reject(Refusal(408, f"the request's headers did not arrive within {limit_s:g}s"))
        else:
            self._abort()

    def _advance(self) -> None:
        """Begin the next request."""
        server, reader = self.server, self.reader
        limit = server.limits.head_bytes
        try:
            if reader.buffer and not self._blocked and (raw := reader.take_head(limit)):
                if not self._used and raw == _HTTP2_OPENING:
                    server.switch_to_http2(self, self._peer, raw + reader.take(len(reader.buffer)))
                    return
                request = Request(raw, self._peer, limit)
                self._used = True
                exchange = self._exchange = Exchange(self, request, len(raw))
                server.receive(exchange, self.entrance, request.target, request.probe)
                if exchange.owner:
                    self.user = exchange.owner.key
        except MessageError as error:
            self._reject(error.refusal)
        if reader.buffer or self.full:
            self.apply_backpressure()

    def _reject(self, refusal: Refusal) -> None:
        self.transport.write(render_refusal(refusal))
        self.close()

    def _abort(self) -> None:
        # The transport reports the loss later, but the allowance and the limit on connections must see it now.
        self.server.connections.discard(self)
        self._end()
        sockets.abort(self.transport)

    def _end(self) -> None:
        self._closing, self._quiet_since = True, None
        self.reader.buffer.clear()
        if exchange := self._exchange:
            self._exchange = None
            exchange.client_left()

    def _has_hung_up(self) -> bool:
        """A socket that is not being read raises no event when its peer leaves, but Linux can be asked."""
        if sys.platform != "linux" or self.transport.is_closing() or not self._exchange or self._exchange.at_pod:
            return False
        state: bytes = self.transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)
        return state != _TCP_ESTABLISHED
