"""One real controller with up to 10,000 revisions, in a simulated cluster. docs/benchmarks.md has the method."""

import asyncio
import gc
import os
import random
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack, suppress
from statistics import median
from time import monotonic

import uvloop
from aiohttp.test_utils import RawTestServer
from websockets.asyncio.client import ClientConnection, connect

from autoscaler.controller.scraping.queue_proxy import STATS_PORT
from autoscaler.runtime.process import raise_file_limit
from autoscaler.wire.link_pb2 import WireStatMessages
from autoscaler.wire.ports import LINK_PORT
from benchmarks.processes import cpu_s, resident_bytes
from benchmarks.scale.world import CONTROLLER_IP, NAMESPACE, QueueProxy, Store, populate

MEASURE_S = 15
WAKES = 30


async def measure(revisions: int, active: int) -> tuple[float, float, float, float, float]:
    """Return the time to adopt them all, cores, megabytes, scrapes a second and the time to wake one."""
    store, loop = Store(), asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        for address in populate(store, revisions, active):
            stack.callback((await loop.create_server(QueueProxy, address, STATS_PORT)).close)
        api = await stack.enter_async_context(RawTestServer(store.handle, host="127.0.0.1"))
        words = (sys.executable, "-m", "benchmarks.scale.controller", f"http://127.0.0.1:{api.port}")
        began = monotonic()
        controller = await asyncio.create_subprocess_exec(
            *words, env={**os.environ, "POD_NAME": "controller", "POD_IP": CONTROLLER_IP}, stderr=subprocess.DEVNULL
        )
        stack.push_async_callback(controller.wait)
        stack.callback(controller.kill)
        link = await stack.enter_async_context(await _dial())
        stack.callback(asyncio.create_task(_beat(link)).cancel)
        while len(store.objects["endpoints"]) < revisions:
            await asyncio.sleep(0.1)
        adopted_s, writes = monotonic() - began, -1
        while writes != (writes := store.writes):
            await asyncio.sleep(4)

        before = cpu_s(controller.pid), QueueProxy.scrapes
        await asyncio.sleep(MEASURE_S)
        cores, scrapes = (cpu_s(controller.pid) - before[0]) / MEASURE_S, (QueueProxy.scrapes - before[1]) / MEASURE_S
        assert store.writes == writes, f"it wrote while nothing changed: {store.last_write}"
        wakes = [await _wake(store, link, f"r{revisions - 1 - number}") for number in range(WAKES)]
        return adopted_s, cores, resident_bytes(controller.pid) / 1e6, scrapes, median(wakes)


async def _dial() -> ClientConnection:
    # The controller is on loopback, and has no pod on which to publish its certificate.
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
    while True:
        with suppress(OSError):
            return await connect(
                f"wss://{CONTROLLER_IP}:{LINK_PORT}/",
                ssl=trust,
                additional_headers={"Authorization": "Bearer x"},
                proxy=None,
                ping_interval=None,
                max_queue=None,
            )
        await asyncio.sleep(0.1)


async def _beat(link: ClientConnection) -> None:
    while True:
        await link.send(WireStatMessages(activator="activator").SerializeToString())
        await asyncio.sleep(1)


async def _wake(store: Store, link: ClientConnection, name: str) -> float:
    await asyncio.sleep(random.uniform(0.05, 0.4))
    scaled = asyncio.Event()
    store.on_scale = lambda deployment: deployment.startswith(f"{name}-") and scaled.set()
    report = {
        "namespace": NAMESPACE,
        "name": name,
        "stat": {"average_concurrent_requests": 1},
        "demand": {"waiting": 1},
    }
    began = monotonic()
    await link.send(WireStatMessages(activator="activator", messages=[report]).SerializeToString())
    await scaled.wait()
    return monotonic() - began


async def main() -> None:
    print(
        "| Revisions | Active | Adopted in | Cores | Memory "
        "| Scrapes a second | Waking |\n|--:|--:|--:|--:|--:|--:|--:|"
    )
    for revisions, active in ((WAKES, 0), (1000, 50), (10_000, 500)):
        adopted_s, cores, megabytes, scrapes, wake_s = await asyncio.wait_for(measure(revisions, active), 600)
        print(
            (
                f"| {revisions:,} | {active} | {adopted_s:.1f} s | "
                f"{cores:.3f} | {megabytes:.0f} MB | {scrapes:,.0f} | {wake_s * 1000:.1f} ms |"
            ),
            flush=True,
        )


raise_file_limit()
# Its own pauses would be charged to the controller.
gc.disable()
uvloop.run(main())
