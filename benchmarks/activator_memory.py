"""The activator's peak memory under loads that stall, idle or are costly to read, and whether a bystander is served.

Memory is what a cgroup would count: the resident set, and the kernel's memory for the activator's sockets. It needs
Linux and `ss`. All traffic stays on loopback.
"""

import argparse
import asyncio
import os
import re
import socket
import struct
import sys
from contextlib import AsyncExitStack, suppress
from time import monotonic
from typing import NamedTuple, cast

import uvloop
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from activator.limits import KIB, MIB
from autoscaler.runtime.process import raise_file_limit
from benchmarks.processes import resident_bytes
from benchmarks.proxy.contestants import LOOPBACK, free_port, start

FILLER = bytes(2 * MIB)
BATCH = 100
SETTLE_S = 2.0
BYSTANDER_TIMEOUT_S = 5.0
HEADERS, RST_STREAM, CONTINUATION, UNKNOWN_FRAME = 1, 3, 9, 99
# The flags END_STREAM and END_HEADERS.
WHOLE = 5
# A socket's kernel structures, which `ss` leaves out: tcp_sock, inode, dentry, file and epoll entry.
SOCKET_STRUCTURE_BYTES = 4 * KIB
# A socket's receive queue, forward allocation and send queue.
SOCKET_MEMORY = re.compile(rb"skmem:\(r(\d+),rb\d+,t\d+,tb\d+,f(\d+),w(\d+)")
# Linux charges a socket to a cgroup only once it is accepted, and until then it has no inode.
NOT_ACCEPTED = re.compile(rb"^(?:ESTAB|CLOSE-WAIT) .* ino:0 .*", re.MULTILINE)


class Load(NamedTuple):
    name: str
    # For each GiB of the limit.
    connections: int
    # What each client sends. None of them reads.
    sent: tuple[bytes, ...]


def http1(path: str, *fields: str, host: str = "busy.ns") -> bytes:
    return "\r\n".join([f"POST {path} HTTP/1.1", f"Host: {host}", *fields, "", ""]).encode()


def http2(streams: int, host: str, body_bytes: int = 0) -> bytes:
    framer = H2Connection()
    framer.initiate_connection()
    # The activator opens the connection's window at once, but these clients do not read that.
    framer.outbound_flow_control_window = 2**30
    head = [(":method", "POST"), (":scheme", "http"), (":authority", host), (":path", "/")]
    for stream in range(1, 2 * streams, 2):
        framer.send_headers(stream, head, end_stream=not body_bytes)
        for _ in range(body_bytes // 16_000):
            framer.send_data(stream, bytes(16_000))
    return framer.data_to_send()


def frame(kind: int, payload: bytes = b"", *, flags: int = 0, stream: int = 1) -> bytes:
    return struct.pack("!IBI", len(payload) << 8 | kind, flags, stream) + payload


def unfinished_continuation() -> bytes:
    return http2(0, "") + b"".join(frame(kind, bytes(16_000)) for kind in (HEADERS, *[CONTINUATION] * 6))


def cancelled_requests(count: int, fields: int) -> bytes:
    """Each request is reset at once. In HPACK, one byte repeats a field of the static table."""
    head = b"\x82\x86\x84\x01\x09asleep.ns" + b"\x90" * fields
    streams = range(1, 2 * count, 2)
    pairs = (frame(HEADERS, head, flags=WHOLE, stream=n) + frame(RST_STREAM, bytes(4), stream=n) for n in streams)
    return http2(0, "") + b"".join(pairs)


ENDLESS_BODY = "Content-Length: 1000000000"
LOADS = [
    Load("Unfinished headers", 18_000, (http1("/")[:-2] + b"Cookie: " + b"x" * 64_000,)),
    Load("Stalled downloads", 6_000, (http1("/download"),)),
    Load("Stalled uploads", 6_000, (http1("/upload", ENDLESS_BODY), FILLER)),
    Load("Stalled tunnels", 6_000, (http1("/tunnel", "Connection: Upgrade", "Upgrade: websocket"), FILLER)),
    Load("Pipelined requests", 6_000, (http1("/small") * 10_000,)),
    Load("Held uploads", 10_000, (http1("/", ENDLESS_BODY, host="asleep.ns"), FILLER)),
    Load("Idle HTTP/2 connections", 18_000, (http2(0, ""),)),
    Load("Unfinished CONTINUATION frames", 18_000, (unfinished_continuation(),)),
    Load("Stalled HTTP/2 downloads", 300, (http2(100, "busy.ns"),)),
    Load("Stalled HTTP/2 uploads", 300, (http2(100, "busy.ns", 64_000),)),
    Load("Tiny HTTP/1 header fields", 6_000, (http1("/", *["TE:a"] * 10_000, host="asleep.ns"),)),
    Load("Tiny chunks", 1_000, (http1("/upload", "Transfer-Encoding: chunked"), b"1\r\nx\r\n" * 100_000)),
    Load("Pipelined probes", 1_000, (http1("/", "User-Agent: kube-probe/1") * 10_000,)),
    Load("Tiny HTTP/2 frames", 1_000, (http2(0, ""), frame(UNKNOWN_FRAME) * 100_000)),
    Load("HTTP/2 resets", 1_000, (cancelled_requests(1_900, 0),)),
    Load("Compressed HTTP/2 header fields", 1_000, (cancelled_requests(200, 1_000),)),
]


class Pod(asyncio.Protocol):
    """Stalls or floods, as the request's path says. In HTTP/2 it fills each stream's window and gives no credit."""

    framer: H2Connection | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if data.startswith(b"PRI "):
            self.framer = H2Connection(H2Configuration(client_side=False))
            self.framer.initiate_connection()
            self.framer.increment_flow_control_window(2**30)
        if self.framer:
            self._answer_streams(self.framer, data)
        elif data.startswith(b"POST /small"):
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 30000\r\n\r\n" + FILLER[:30_000])
        elif data.startswith(b"POST /download"):
            self.transport.writelines([f"HTTP/1.1 200 OK\r\n{ENDLESS_BODY}\r\n\r\n".encode(), FILLER])
        elif data.startswith(b"POST /tunnel"):
            self.transport.writelines([b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", FILLER])
            self.transport.pause_reading()
        else:
            self.transport.pause_reading()

    def _answer_streams(self, framer: H2Connection, data: bytes) -> None:
        for event in framer.receive_data(data):
            stream = framer.streams.get(getattr(event, "stream_id", 0))
            if isinstance(event, events.StreamEnded) and stream and not stream.closed:
                framer.send_headers(event.stream_id, [(":status", "200")])
                for _ in range(min(framer.local_flow_control_window(event.stream_id), 64_000) // 16_000):
                    framer.send_data(event.stream_id, FILLER[:16_000])
        self.transport.write(framer.data_to_send())


class Client(asyncio.Protocol):
    def __init__(self, sent: tuple[bytes, ...]) -> None:
        self._sent = sent

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.writelines(self._sent)

    def data_received(self, data: bytes) -> None:
        self.transport.pause_reading()


def small_socket() -> socket.socket:
    """The load's own buffers stay small, or the machine's limit on TCP memory would protect the activator."""
    tcp = socket.socket()
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16 * KIB)
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    tcp.setblocking(False)
    return tcp


async def serve_pod(stack: AsyncExitStack) -> int:
    listener, pods = small_socket(), []
    listener.bind((LOOPBACK, 0))

    def accept() -> Pod:
        pods.append(Pod())
        return pods[-1]

    server = await asyncio.get_running_loop().create_server(accept, sock=listener, backlog=4096)
    stack.callback(lambda: [pod.transport.abort() for pod in pods if hasattr(pod, "transport")])
    stack.callback(server.close)
    return int(listener.getsockname()[1])


async def kernel_bytes(port: int, pod_port: int) -> int:
    sockets = f"( sport = :{port} or dport = :{pod_port} )"
    ss = await asyncio.create_subprocess_exec("ss", "-temnHO", sockets, stdout=asyncio.subprocess.PIPE)
    found = SOCKET_MEMORY.findall(NOT_ACCEPTED.sub(b"", (await ss.communicate())[0]))
    return sum(SOCKET_STRUCTURE_BYTES + sum(map(int, queues)) for queues in found)


async def is_served(port: int) -> bool:
    """On a new connection, to a revision that has no other traffic."""
    with suppress(OSError):
        async with asyncio.timeout(BYSTANDER_TIMEOUT_S):
            reader, writer = await asyncio.open_connection(LOOPBACK, port)
            try:
                writer.write(http1("/small", "Connection: close", host="app.ns"))
                return (await reader.read()).startswith(b"HTTP/1.1 200")
            finally:
                writer.close()
    return False


async def measure(stack: AsyncExitStack, load: Load, limit: int, seconds: float) -> bool:
    loop, port = asyncio.get_running_loop(), free_port()
    app_port, busy_port = await serve_pod(stack), await serve_pod(stack)
    words = [sys.executable, "-m", "tests.activator.alone", *map(str, (port, app_port, busy_port))]
    pid = await start(stack, words, port)
    peaks: list[tuple[int, int]] = []
    served: list[bool] = []
    waits_s = [0.0]

    async def watch_memory() -> None:
        while True:
            kernel = await kernel_bytes(port, busy_port)
            peaks.append((kernel + resident_bytes(pid), kernel))
            await asyncio.sleep(0.2)

    async def watch_bystander() -> None:
        while True:
            asked_at = monotonic()
            served.append(await is_served(port))
            waits_s.append(monotonic() - asked_at)
            await asyncio.sleep(0.1)

    async def connect() -> None:
        with suppress(OSError):
            tcp = stack.enter_context(small_socket())
            await loop.sock_connect(tcp, (LOOPBACK, port))
            transport, _ = await loop.create_connection(lambda: Client(load.sent), sock=tcp)
            stack.callback(transport.abort)

    opened, wanted, began = 0, load.connections * limit // 2**30, monotonic()
    async with asyncio.TaskGroup() as group:
        watchers = [group.create_task(watch()) for watch in (watch_memory, watch_bystander)]
        while opened < wanted and monotonic() - began < seconds:
            batch = max(1, min(BATCH, wanted // 50))
            await asyncio.gather(*(connect() for _ in range(batch)))
            opened += batch
            await asyncio.sleep(max(0, began + 0.6 * seconds * opened / wanted - monotonic()))
        await asyncio.sleep(SETTLE_S)
        for watcher in watchers:
            watcher.cancel()
    peak, kernel = max(peaks)
    cells = (f"{opened:,}", f"{peak // MIB} MiB", f"{kernel // MIB} MiB", f"{peak / limit:.2f}")
    print(f"| {load.name} | {' | '.join(cells)} | {sum(served)} of {len(served)} | {max(waits_s):.2f} s |", flush=True)
    return peak <= limit and bool(served) and all(served)


async def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.activator_memory", description=__doc__)
    parser.add_argument("--limit-mib", type=int, default=1024, help="the container's limit; the loads scale with it")
    parser.add_argument("--seconds", type=float, default=11, help="the most time to spend building each load")
    parser.add_argument("--only", default="", help="run the loads whose names contain this")
    options = parser.parse_args()
    raise_file_limit()
    os.environ["MEMORY_LIMIT_BYTES"] = str(options.limit_mib * MIB)
    print("| Load | Connections | Peak memory | In the kernel | Of the limit | Bystander's requests served | Slowest |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    passed = True
    for load in LOADS:
        if options.only in load.name:
            async with AsyncExitStack() as stack:
                passed &= await measure(stack, load, options.limit_mib * MIB, options.seconds)
    return passed


if __name__ == "__main__":
    sys.exit(not uvloop.run(main()))
