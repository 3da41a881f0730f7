"""Follows a live revision's load, and writes it as a trace."""

import asyncio
import csv
import sys
import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import TextIO

from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.questions import ASK_LOAD_KEY, Minute
from autoscaler.kube.resources import Key
from autoscaler.tools.status.revisions import NoAnswerError, ask, find

FORMAT_LINE = "# podtide record, format 1"
POLL_S = 60.0


class Recording:
    """A Service's revisions are added up, so that a rollout does not split its trace."""

    def __init__(self, api: Api, key: Key, output: TextIO) -> None:
        self._api, self._key, self._output = api, key, output
        self._pending: defaultdict[int, dict[Key, Minute]] = defaultdict(dict)
        self._written_until = 0.0
        self.requests = 0

    async def run(self, seconds: float) -> None:
        """Record for `seconds`. The last, partial minute is written too, even on cancellation."""
        ends_at, now = time.monotonic() + seconds, await self._poll()
        self._output.write(f"{FORMAT_LINE}\nfunction,minute,count,mean_duration_s\n")
        try:
            while (left_s := ends_at - time.monotonic()) > 0:
                self._write(now - 60)
                try:
                    await asyncio.sleep(min(POLL_S, left_s))
                finally:
                    try:
                        now = await self._poll()
                    except (ApiError, NoAnswerError) as error:
                        print(f"Will try again: {error}", file=sys.stderr)
        finally:
            self._write(now)

    async def _poll(self) -> float:
        """Fetch each revision's recent load, and return the controller's time."""
        times = []
        for autoscaler in await find(self._api, *self._key):
            answer = await ask(self._api, autoscaler, ASK_LOAD_KEY)
            times.append(float(answer["at"]))
            for minute in map(Minute._make, answer["minutes"]):
                # A restarted controller counts the current minute from zero, so keep the larger count.
                known = self._pending[minute.start].get(autoscaler.key)
                if minute.start > self._written_until and minute.requests >= (known.requests if known else 0):
                    self._pending[minute.start][autoscaler.key] = minute
        return min(times)

    def _write(self, until: float) -> None:
        for start in sorted(start for start in self._pending if start <= until):
            if minutes := self._pending.pop(start).values():
                count = sum(each.requests for each in minutes)
                timed = [(each.requests, each.mean_duration_s) for each in minutes if each.mean_duration_s is not None]
                duration = f"{sum(n * s for n, s in timed) / sum(n for n, _ in timed):.4f}" if timed else ""
                stamp = datetime.fromtimestamp(start, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
                csv.writer(self._output, lineterminator="\n").writerow((self._key.name, stamp, count, duration))
                self.requests, self._written_until = self.requests + count, start
        self._output.flush()
