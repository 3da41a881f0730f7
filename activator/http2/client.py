"""A client's HTTP/2 connection: new streams, and its limits."""

from activator.framer import ErrorCode, Event, RequestReceived, StreamReset
from activator.http2.connection import Connection
from activator.http2.heads import Head
from activator.http2.pods import Pool
from activator.http2.stream import Stream
from activator.interfaces import RequestServer
from activator.request import Refusal
from activator.routing.probes import is_probe
from activator.routing.table import Entrance


class ClientConnection(Connection):
    def __init__(self, server: RequestServer, pool: Pool, peer: bytes, entrance: Entrance) -> None:
        super().__init__(server.limits, server.memory, server.cpu, client_side=False)
        self._server, self._pool, self._peer = server, pool, peer
        self.entrance = entrance
        self._resets = 0
        self._quiet_since: float | None = None
        self._sent_goaway = self._used = False

    @property
    def busy(self) -> bool:
        return bool(self.streams or self.unread or self._flush_due or self.transport.get_write_buffer_size())

    def handle(self, event: Event) -> None:
        if type(event) is RequestReceived:
            self._begin(event)
        elif type(event) is StreamReset:
            self._resets += 1
            if self._resets > self.limits.stream_resets_a_sweep:
                self.close(ErrorCode.ENHANCE_YOUR_CALM)
        else:
            super().handle(event)

    def lost(self) -> None:
        self._server.connections.discard(self)
        super().lost()

    def close(self, code: ErrorCode | None = None) -> None:
        super().close(code)
        # The transport reports the loss later, but the limit on connections must see it now.
        self._server.connections.discard(self)

    def sweep(self, now: float) -> None:
        self._resets = 0
        must_go = self._server.draining or self.framer.is_worn_out or self.entrance.must_reconnect
        # A gRPC client fails a call if its new connection is told to go before the call has been sent.
        if self._used and not self._sent_goaway and must_go:
            self._sent_goaway = True
            self.framer.announce_shutdown()
            self.flush_soon()
        self._quiet_since = None if self.streams else self._quiet_since or now
        limit_s = self.limits.client_idle_s if self._used else self.limits.head_timeout_s
        if now - (self._quiet_since or now) >= limit_s:
            self.close(ErrorCode.NO_ERROR)

    def _begin(self, event: RequestReceived) -> None:
        if self.transport.is_closing():
            return
        self._quiet_since, self._used = None, True
        head = Head(event.headers, self._peer)
        stream = self.streams[event.stream_id] = Stream(self, event.stream_id, head, self._pool, event.end_stream)
        self.memory.touch(stream, head.memory_bytes)
        if head.size > self.limits.head_bytes:
            stream.answer(Refusal(431, f"the headers are longer than {self.limits.head_bytes} bytes"))
        elif head.fields[b":method"] == b"CONNECT":
            stream.answer(Refusal(501, "CONNECT is not supported"))
        else:
            self._server.receive(stream, self.entrance, head.target, head.fields if is_probe(head.fields) else None)
            if stream.owner:
                self.user = stream.owner.key
                stream.watch_deadline()
