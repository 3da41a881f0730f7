"""Writes that wait for the end of the loop's turn.

A write wakes the peer's process and runs much kernel code. Between two requests' parsing, that leaves the processor's
caches cold for each; in one batch it does so once.
"""

import asyncio


class Outbox:
    __slots__ = ("_pending",)

    def __init__(self) -> None:
        self._pending: dict[asyncio.Transport, bytes] = {}

    def add(self, transport: asyncio.Transport, data: bytes) -> None:
        """Call `hasten` before anything else is done with this transport."""
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending[transport] = data

    def hasten(self, transport: asyncio.Transport) -> None:
        if transport in self._pending and not transport.is_closing():
            transport.write(self._pending.pop(transport))

    def _flush(self) -> None:
        pending, self._pending = self._pending, {}
        for transport, data in pending.items():
            if not transport.is_closing():
                transport.write(data)
