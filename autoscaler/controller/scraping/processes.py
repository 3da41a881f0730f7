"""Notices that the pages at one address come from several processes, as behind `uvicorn --workers 3`."""

import re
from contextlib import suppress

SEVERAL_PROCESSES = (
    "serves its metrics from several processes, and a busy one may never answer; "
    "count jobs with podtide-app and the profile 'worker', or with Prometheus' multiprocess mode"
)
# Client libraries add these to a page about one process, and leave them out of a page that sums several.
_START_TIME = b"process_start_time_seconds"
# Workers that are forked together can have the same start time.
_TOTALS = (b"process_cpu_seconds_total", b'python_gc_collections_total{generation="0"}')
_VALUE = re.compile(rb"\S{1,32}")


class Processes:
    """A single process's totals never fall, and a process that replaces it starts later. Neither is an alarm."""

    __slots__ = ("_start_time", "_totals", "app_instance", "are_several")

    def __init__(self, app_instance: str = "") -> None:
        self.app_instance, self.are_several = app_instance, False
        self._start_time: float | None = None
        self._totals: list[float] = []

    def note(self, body: bytes) -> None:
        """Each page must have been requested after the page before it arrived."""
        if (start_time := _value(body, _START_TIME)) is None:
            return
        totals = [_value(body, name) or 0 for name in _TOTALS]
        if start_time == self._start_time:
            self.are_several |= any(total < before for total, before in zip(totals, self._totals, strict=True))
        elif self._start_time is not None:
            # Go adds the start to the machine's boot time, which can waver by a whole second.
            self.are_several |= start_time < self._start_time and round(self._start_time - start_time, 3) != 1
        self._start_time, self._totals = start_time, totals


def _value(body: bytes, series: bytes) -> float | None:
    start = b"\n" + series + b" "
    if (at := body.find(start)) >= 0 and (text := _VALUE.match(body, at + len(start))):
        with suppress(ValueError):
            return float(text[0])
    return None
