"""One revision's recent requests: their service time, `podtide record`'s minutes and `podtide explain`'s chart."""

from autoscaler.kube.questions import Minute
from autoscaler.runtime import clock
from decider.load.windows import smoothed

MINUTES_KEPT = 60
CHART_STEP_S = 5
CHART_STEPS = 60


class TrafficLog:
    __slots__ = ("_minutes", "_samples", "service_time_s")

    def __init__(self, service_time_s: float | None = None) -> None:
        self.service_time_s = service_time_s
        # [arrived, finished, seconds at the pods], for the minutes that had any.
        self._minutes: dict[int, list[float]] = {}
        # (step, load, pods), for the last steps in which it had pods.
        self._samples: tuple[tuple[int, float, int], ...] = ()

    def add(self, arrived: float, finished: float, service_s: float) -> None:
        if not (arrived or finished or service_s):
            return
        totals = self._minutes.setdefault(int(clock.wall() // 60), [0, 0, 0])
        totals[:] = totals[0] + arrived, totals[1] + finished, totals[2] + service_s
        if len(self._minutes) > MINUTES_KEPT:
            del self._minutes[next(iter(self._minutes))]

    def note_service_time(self, seconds: float) -> None:
        self.service_time_s = smoothed(self.service_time_s, seconds)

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
        self._samples = (*self._samples[1 - CHART_STEPS :], (int(now // CHART_STEP_S), round(load, 2), pods))

    def chart(self, now: float) -> list[tuple[float, int]]:
        """(load, pods) for each step, oldest first. A step with no sample had no pods."""
        samples, last = {step: (load, pods) for step, load, pods in self._samples}, int(now // CHART_STEP_S)
        return [samples.get(step, (0, 0)) for step in range(last + 1 - CHART_STEPS, last + (last in samples))]
