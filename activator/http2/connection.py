"""The base of client and pod connections, which passes events to streams, and writes their frames in batches."""

import asyncio
from typing import Protocol, cast

from activator.cpu.protocol import FairProtocol
from activator.cpu.scheduler import Scheduler
from activator.framer import (
    ConnectionClosed,
    DataReceived,
    ErrorCode,
    Event,
    Framer,
    Headers,
    SettingsReceived,
    StreamClosed,
    TrailersReceived,
    WindowUpdated,
)
from activator.limits import KIB, MIB, Limits
from activator.memory import sockets
from activator.memory.limiter import Consumer, MemoryLimiter, State, Usage

# Bodies stop when the socket is full, so only a peer that sends pings and reads nothing gets this far.
MOST_UNSENT_BYTES = 8 * MIB
# More than a GOAWAY and a few short replies is not left in the kernel for a peer that may never read it.
MOST_UNSENT_AT_CLOSE = 16 * KIB
# This much is written at once, so that a full socket is noticed before more is taken from the streams.
BATCH_BYTES = 256 * KIB


class StreamHandler(Consumer, Protocol):
    """The request that a stream carries, which is registered with both the client's connection and the pod's."""

    def receive_data(self, connection: "Connection", data: bytes, ended: bool) -> None: ...

    def receive_trailers(self, connection: "Connection", trailers: Headers) -> None: ...

    def receive_reply(self, headers: Headers, ended: bool) -> None: ...

    def receive_interim(self, headers: Headers) -> None: ...

    def pump(self) -> None:
        """There may be room to send more."""

    def lose(self, connection: "Connection", code: int) -> None:
        """The stream has closed on `connection`, or that connection has."""


class Connection(FairProtocol):
    def __init__(self, limits: Limits, memory: MemoryLimiter, cpu: Scheduler, *, client_side: bool) -> None:
        super().__init__(cpu)
        self.limits, self.memory = limits, memory
        self.framer = Framer(limits, client_side=client_side)
        self.streams: dict[int, StreamHandler] = {}
        self.blocked = False
        self._call_soon = asyncio.get_running_loop().call_soon
        self._flush_due = self._pump_due = False
        self._unwritten = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.write(self.framer.opening())
        self.memory.touch(self, self.framer.memory_bytes())

    def receive(self, data: bytes) -> None:
        framer = self.framer
        size = framer.scan(data)
        self._dispatch(framer.receive(data[:size]))
        if size < len(data):
            self.yield_turn(data[size:])
        if self._pump_due:
            self._pump_all()
        self.memory.enforce(self, len(data) + framer.unfinished_header_bytes)
        # libnghttp2 answers pings, settings and errors by itself.
        self.flush_soon()

    def kept(self, size: int) -> None:
        self.memory.enforce(self, size)

    def ended(self) -> None:
        self.close()

    def handle(self, event: Event) -> None:
        """Any event but data, trailers, or a stream's end."""
        if type(event) is WindowUpdated and event.stream_id:
            if stream := self.streams.get(event.stream_id):
                stream.pump()
        elif isinstance(event, WindowUpdated | SettingsReceived):
            # Once for all such frames of a turn, because it visits every stream.
            self._pump_due = True
        # After a GOAWAY with no error the peer closes, once it has read the last reply.
        elif type(event) is ConnectionClosed and event.error_code:
            self.close()

    def lost(self) -> None:
        self._lose_streams()
        self.memory.release(self)

    def usage(self) -> Usage | None:
        if self.transport.is_closing():
            return None
        heap = sockets.fixed_bytes(self.transport) + self.framer.memory_bytes()
        queued = sockets.buffered_bytes(self)
        # Streams are charged apart. The connection counts towards the user of one of them.
        if self.streams and (first := next(iter(self.streams.values())).usage()):
            state = State.SHARED if len(self.streams) > 1 else first.state
            return Usage(first.user, state, heap, queued, first.arrived_at)
        return Usage(None, State.STALLED if self._must_reset_to_close() else State.IDLE, heap, queued)

    def shed(self) -> None:
        self.close(ErrorCode.ENHANCE_YOUR_CALM if self.streams else ErrorCode.NO_ERROR)

    def pause_writing(self) -> None:
        self.blocked = True

    def resume_writing(self) -> None:
        self.blocked = False
        self._pump_all()

    def release(self, stream_id: int, reset_code: int | None) -> None:
        """Forget a stream, and reset it if a code is given and it is still open."""
        if self.streams.pop(stream_id, None) and reset_code is not None:
            self._write()
            self.framer.reset(stream_id, reset_code)
            self.flush_soon()
        elif not self.streams:
            self.memory.touch(self)

    def flush_soon(self, body_bytes: int = 0) -> None:
        """Write at the end of the event loop's iteration, so that many streams share one system call."""
        self._unwritten += body_bytes
        if self._unwritten >= BATCH_BYTES:
            self._write()
        if not self._flush_due:
            self._flush_due = True
            self._call_soon(self._flush)

    def close(self, code: ErrorCode | None = None) -> None:
        self._write()
        if code is not None:
            self.framer.terminate(code)
            self._write()
        if self._must_reset_to_close():
            sockets.reset(self.transport)
        else:
            self.transport.close()
        self._lose_streams()

    def _dispatch(self, events: list[Event]) -> None:
        streams = self.streams
        for event in events:
            if type(event) is DataReceived:
                if stream := streams.get(event.stream_id):
                    stream.receive_data(self, event.data, event.end_stream)
                else:
                    self.framer.acknowledge(event.stream_id, len(event.data))
            elif type(event) is StreamClosed:
                if stream := streams.pop(event.stream_id, None):
                    stream.lose(self, event.error_code)
            elif type(event) is TrailersReceived:
                if stream := streams.get(event.stream_id):
                    stream.receive_trailers(self, event.headers)
            else:
                self.handle(event)

    def _flush(self) -> None:
        self._flush_due = False
        self._write()
        self._dispatch(self.framer.events())
        if self.blocked and self.transport.get_write_buffer_size() > MOST_UNSENT_BYTES:
            self.shed()

    def _write(self) -> None:
        self._unwritten = 0
        if (data := self.framer.output()) and not self.transport.is_closing():
            self.transport.write(data)
            self.memory.touch(self, len(data))

    def _must_reset_to_close(self) -> bool:
        return self.blocked or sockets.unsent_bytes(self.transport) > MOST_UNSENT_AT_CLOSE

    def _lose_streams(self) -> None:
        while self.streams:
            self.streams.popitem()[1].lose(self, ErrorCode.INTERNAL_ERROR)

    def _pump_all(self) -> None:
        self._pump_due = False
        for stream_id in list(self.streams):
            if self.blocked:
                return
            if stream := self.streams.pop(stream_id, None):
                # Move the stream to the end, so that streams take turns when the socket is full.
                self.streams[stream_id] = stream
                stream.pump()
