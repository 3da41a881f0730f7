"""Reads a source again and again on the same clients, as a controller does."""

import asyncio
from contextlib import asynccontextmanager

from decider.plugins.sources import close_clients, read
from podtide import SignalValue, Source, SourceError


class Polls:
    def __init__(self, kind, source):
        self._kind, self._source = kind, source

    async def read(self, **options):
        """The value, or the failure's message."""
        try:
            result = await read(self._kind, self._source, options)
        except SourceError as error:
            return str(error)
        return result.value if isinstance(result, SignalValue) else result

    async def until(self, wanted, **options):
        """Returns the other results that came first."""
        earlier, loop = [], asyncio.get_running_loop()
        deadline = loop.time() + 120
        while (result := await self.read_or_time_out(**options)) != wanted:
            earlier.append(result)
            assert loop.time() < deadline, earlier[-3:]
            await asyncio.sleep(0.1)
        return earlier

    async def read_or_time_out(self, timeout_s=10, **options):
        try:
            return await asyncio.wait_for(self.read(**options), timeout_s)
        except TimeoutError:
            return "timed out"


@asynccontextmanager
async def polling(kind, **entry):
    source = Source(**entry)
    try:
        yield Polls(kind, source)
    finally:
        await close_clients(source)


async def read_once(kind, entry, **options):
    async with polling(kind, **entry) as polls:
        return await polls.read(**options)
