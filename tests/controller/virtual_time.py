"""Makes the running event loop jump to its next timer, so that a minute of the controller's life takes milliseconds."""

import asyncio
import time

from autoscaler.policy.plugins.pool import Pool
from autoscaler.runtime import clock

# What one pass of the loop takes, so that no two steps happen at the very same time.
PASS_S = 1e-4


class VirtualTime:
    """Time stands still while a plugin's worker or a thread is busy, so a slow machine makes nothing late."""

    def __init__(self, monkeypatch, start):
        loop = asyncio.get_running_loop()
        self._start, self._elapsed_s, self._busy = start, 0.0, 0
        self._select, origin = loop._selector.select, loop.time()
        monkeypatch.setattr(loop._selector, "select", self._wait)
        monkeypatch.setattr(loop, "time", lambda: origin + self._elapsed_s)
        monkeypatch.setattr(time, "time", self.now)
        monkeypatch.setattr(clock._SYSTEM, "now", self.now)
        for owner, name in ((Pool, "open"), (Pool, "call"), (Pool, "close"), (asyncio, "to_thread")):
            monkeypatch.setattr(owner, name, self._in_no_time(getattr(owner, name)))

    def now(self):
        return self._start + self._elapsed_s

    def _wait(self, timeout_s):
        if timeout_s is None or (self._busy and timeout_s):
            return self._select(0.1)
        events = self._select(0)
        self._elapsed_s += PASS_S if events else max(timeout_s, PASS_S)
        return events

    def _in_no_time(self, function):
        async def wrapped(*args, **options):
            self._busy += 1
            try:
                return await function(*args, **options)
            finally:
                self._busy -= 1

        return wrapped
