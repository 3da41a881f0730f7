"""What a TCP connection buffers, in the process and in the kernel. Both count against the container's limit."""

import asyncio
import socket
import struct
import sys

from activator.cpu.protocol import FairProtocol
from activator.limits import KIB
from activator.tls.transport import TLS_BYTES, TlsTransport

# An open socket with empty buffers: the kernel's structures, and a transport and protocol here.
SOCKET_BYTES = 6 * KIB
# The most that uvloop reads at once.
READ_BYTES = 256 * KIB
# Left alone, the kernel queues 4 MiB for a peer that does not read. The bytes in flight stay unlimited.
KERNEL_UNSENT_BYTES = 64 * KIB
# Linux doubles this size. Pods are near, so a fixed window costs little speed; a client's is left to the kernel.
POD_RECEIVE_BYTES = 128 * KIB

# A Python that was built against old headers, as conda's is, lacks the name.
_TCP_NOTSENT_LOWAT = getattr(socket, "TCP_NOTSENT_LOWAT", 25)
_SO_MEMINFO = 55
# Of that option's counters: bytes in the receive queue, its limit, and bytes in the send queue.
_MEMINFO = struct.Struct("II12xI")
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def bound_buffers(transport: asyncio.Transport, *, to_pod: bool = False) -> None:
    # Writing pauses as soon as the kernel takes no more, because each queued write costs far more than its bytes.
    transport.set_write_buffer_limits(0)
    if not transport.is_closing():
        tcp = transport.get_extra_info("socket")
        tcp.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, KERNEL_UNSENT_BYTES)
        if to_pod:
            tcp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, POD_RECEIVE_BYTES)


def fixed_bytes(transport: asyncio.Transport) -> int:
    return SOCKET_BYTES + TLS_BYTES * isinstance(transport, TlsTransport)


def buffered_bytes(connection: FairProtocol) -> int:
    transport = connection.transport
    received, receive_limit, total = _kernel_queues(transport)
    total += len(connection.unread)
    paused = connection.full or connection.throttled
    if isinstance(transport, TlsTransport):
        total, paused = total + len(transport.unread), paused or transport.throttled
    if unsent := transport.get_write_buffer_size():
        # A write that is partly sent stays in memory whole.
        total += unsent + READ_BYTES
    # The queue of a socket that is not being read fills with no event to say so.
    return total + (max(received, receive_limit) if paused else received)


def unsent_bytes(transport: asyncio.Transport) -> int:
    """The memory behind what was written, and the peer has not yet acknowledged."""
    return transport.get_write_buffer_size() + _kernel_queues(transport)[2]


def abort(transport: asyncio.Transport) -> None:
    """Close at once, with a reset only if the peer would miss something anyway."""
    if unsent_bytes(transport):
        reset(transport)
    else:
        transport.abort()


def reset(transport: asyncio.Transport) -> None:
    """Close, and free the kernel's buffers. After any other close it keeps them for as long as the peer stalls."""
    if (tcp := transport.get_extra_info("socket")) and tcp.fileno() >= 0:
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    transport.abort()


def _kernel_queues(transport: asyncio.Transport) -> tuple[int, ...]:
    if sys.platform != "linux" or transport.is_closing():
        return 0, 0, 0
    try:
        return _MEMINFO.unpack(
            transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size)
        )
    except OSError:
        # gVisor, for one, lacks the option.
        return 0, 0, 0
