"""A revision's requests by the minute, for `podtide record`."""

import time

from autoscaler.kube.questions import Minute

MINUTES_KEPT = 60


class Ledger:
    __slots__ = ("_minutes",)

    def __init__(self) -> None:
        # [arrived, finished, seconds at the pods], for the minutes that had any.
        self._minutes: dict[int, list[float]] = {}

    def add(self, arrived: float, finished: float, service_s: float) -> None:
        if not (arrived or finished or service_s):
            return
        totals = self._minutes.setdefault(int(time.time() // 60), [0, 0, 0])
        totals[:] = totals[0] + arrived, totals[1] + finished, totals[2] + service_s
        if len(self._minutes) > MINUTES_KEPT:
            del self._minutes[next(iter(self._minutes))]

    def minutes(self) -> list[Minute]:
        """The last may not be over."""
        listed: list[Minute] = []
        duration_s = None
        # A request that outlasts its minute shows its duration in a later one.
        for minute, (arrived, finished, service_s) in reversed(self._minutes.items()):
            duration_s = round(service_s / finished, 4) if finished else duration_s
            if round(arrived):
                listed.append(Minute(minute * 60, round(arrived), duration_s))
        return listed[::-1]
