"""Pauses between retries."""

import asyncio
import random


class Backoff:
    """Pauses that double up to a limit. Jitter takes up to half off each, so that clients do not all retry at once."""

    __slots__ = ("_first_s", "_longest_s", "_pause_s", "pauses")

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s = first_s, longest_s
        self.reset()

    def reset(self) -> None:
        self._pause_s, self.pauses = self._first_s, 0

    def next_s(self) -> float:
        pause_s = self._pause_s
        self._pause_s = min(2 * pause_s, self._longest_s)
        self.pauses += 1
        return pause_s * random.uniform(0.5, 1)

    async def sleep(self, at_least_s: float = 0) -> None:
        await asyncio.sleep(max(self.next_s(), at_least_s))
