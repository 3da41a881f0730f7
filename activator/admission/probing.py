"""Finding out when a pod can take requests, without staking a request on it."""

import asyncio
from contextlib import suppress

FIRST_PAUSE_S = 0.005
LONGEST_PAUSE_S = 0.05


async def wait_until_listening(address: tuple[str, int], timeout_s: float) -> None:
    pause_s = FIRST_PAUSE_S
    while True:
        await asyncio.sleep(pause_s)
        with suppress(OSError):
            async with asyncio.timeout(timeout_s):
                transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, *address)
            transport.close()
            return
        pause_s = min(pause_s * 2, LONGEST_PAUSE_S)
