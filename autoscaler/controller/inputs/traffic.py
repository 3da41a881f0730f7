"""One revision's recent requests: their service time, `podtide record`'s minutes and `podtide explain`'s chart."""

from autoscaler.kube.questions import Minute
from autoscaler.runtime import clock
from decider.counting.averages import REPORT_STALE_AFTER_S
from decider.load.windows import smoothed

MINUTES_KEPT = 60
CHART_INTERVAL_S = 5
CHART_POINTS = 60


class TrafficLog:
    __slots__ = ("_minutes", "_samples", "_unfinished", "service_time_s")

    def __init__(self, service_time_s: float | None = None) -> None:
        self.service_time_s = service_time_s
        # [arrived, finished, seconds at the pods], for the minutes that had any.
        self._minutes: dict[int, list[float]] = {}
        # (interval, load, pods), for the last intervals in which the revision had pods.
        self._samples: tuple[tuple[int, float, int], ...] = ()
        # The first and the last of a run of reports in which requests ran and none finished.
        self._unfinished: tuple[float, float] | None = None

    def add(self, arrived: float, finished: float, service_s: float) -> None:
        if not (arrived or finished or service_s):
            return
        totals = self._minutes.setdefault(int(clock.wall() // 60), [0, 0, 0])
        totals[:] = totals[0] + arrived, totals[1] + finished, totals[2] + service_s
        if len(self._minutes) > MINUTES_KEPT:
            del self._minutes[next(iter(self._minutes))]

    def note_service_time(self, seconds: float) -> None:
        self.service_time_s = smoothed(self.service_time_s, seconds)
        self._unfinished = None

    def note_none_finished(self, now: float) -> None:
        run = self._unfinished
        self._unfinished = run[0] if run and now - run[1] <= REPORT_STALE_AFTER_S else now, now

    def least_service_time_s(self, now: float) -> float | None:
        """The measured time, or longer if requests have run for longer and none has finished."""
        run = self._unfinished
        if run and now - run[1] <= REPORT_STALE_AFTER_S and run[1] - run[0] > (self.service_time_s or 0):
            return run[1] - run[0]
        return self.service_time_s

    def minutes(self) -> list[Minute]:
        """Oldest first. The last minute may not be over."""
        listed: list[Minute] = []
        duration_s = None
        # A request that outlasts its minute shows its duration in a later one.
        for minute, (arrived, finished, service_s) in reversed(self._minutes.items()):
            duration_s = round(service_s / finished, 4) if finished else duration_s
            if round(arrived):
                listed.append(Minute(minute * 60, round(arrived), duration_s))
        return listed[::-1]

    def sample(self, load: float, pods: int, now: float) -> None:
        self._samples = (*self._samples[1 - CHART_POINTS :], (int(now // CHART_INTERVAL_S), round(load, 2), pods))

    def chart(self, now: float) -> list[tuple[float, int]]:
        """(load, pods) for each interval, oldest first. An interval with no sample had no pods."""
        samples, last = {interval: (load, pods) for interval, load, pods in self._samples}, int(now // CHART_INTERVAL_S)
        return [samples.get(interval, (0, 0)) for interval in range(last + 1 - CHART_POINTS, last + (last in samples))]
