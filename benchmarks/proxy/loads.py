"""The three loads, each bounded in count and time."""

import asyncio
import re
import socket
from contextlib import ExitStack
from time import perf_counter

from benchmarks.processes import cpu_s, open_files, resident_bytes
from benchmarks.proxy.contestants import BODY, Proxy, program
from tests.integration.rig import until

CONNECTIONS = 32
RATE = 1000
FEW, MANY = 1000, 10_000


def _request(fields: dict[str, str], path: str = "/") -> bytes:
    return "\r\n".join(
        [f"GET {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    ).encode()


async def cpu_us(proxy: Proxy, seconds: int) -> float:
    fields = (word for name, value in proxy.served.items() for word in ("-H", f"{name}: {value}"))
    words = ("-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", *fields, "http://{}:{}/".format(*proxy.address))
    before = cpu_s(proxy.pid)
    printed = (await (await asyncio.create_subprocess_exec(program("wrk"), *words, stdout=-1)).communicate())[
        0
    ].decode()
    count = re.search(r"(\d+) requests in", printed)
    assert count, printed
    assert not re.search("Non-2xx|Socket errors", printed), printed
    return (cpu_s(proxy.pid) - before) / int(count[1]) * 1e6


async def p99_ms(proxy: Proxy, seconds: int) -> float:
    """Requests leave on time whether or not earlier ones have been answered."""
    idle = [await asyncio.open_connection(*proxy.address) for _ in range(CONNECTIONS)]
    request = _request(proxy.served)

    async def one() -> float:
        began = perf_counter()
        reader, writer = idle.pop() if idle else await asyncio.open_connection(*proxy.address)
        writer.write(request)
        assert (await reader.readuntil(BODY.encode())).startswith(b"HTTP/1.1 200")
        idle.append((reader, writer))
        return perf_counter() - began

    start, sent = perf_counter(), []
    for number in range(RATE * seconds):
        await asyncio.sleep(start + number / RATE - perf_counter())
        sent.append(asyncio.create_task(one()))
    latencies = sorted(await asyncio.gather(*sent))
    for _, writer in idle:
        writer.close()
    return latencies[len(latencies) * 99 // 100] * 1000


async def held_kb(proxy: Proxy) -> list[float]:
    figures, clients = [], []
    request, before = _request(proxy.held, "/?ms=100000"), resident_bytes(proxy.pid)
    with ExitStack() as stack:
        for count in (FEW, MANY):
            while len(clients) < count:
                clients.append(stack.enter_context(socket.create_connection(proxy.address, timeout=10)))
                clients[-1].sendall(request)
            await until(lambda: open_files(proxy.pid) >= len(clients))
            # For the last requests to be read.
            await asyncio.sleep(1)
            figures.append((resident_bytes(proxy.pid) - before) / count / 1000)
        # nginx lets the first one through.
        assert sum(map(_answered, clients)) <= 1, f"{proxy.name} did not hold every request"
    return figures


def _answered(client: socket.socket) -> bool:
    client.setblocking(False)
    try:
        client.recv(1)
    except BlockingIOError:
        return False
    return True
