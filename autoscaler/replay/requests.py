"""Traffic as single requests, queued first come, first served for the least busy pod."""

import math
from array import array
from collections import deque
from heapq import heappop, heappush

import numpy as np

from autoscaler.replay.scenario import Tally, chart
from autoscaler.replay.traffic import ModelPod, Steps, Watch, next_tick
from decider.counting.columns import Array
from decider.counting.spec import Spec
from decider.counting.table import TICK_S
from decider.counting.windows import smoothed

# Anything shorter would round to no load at all.
SHORTEST_S = 0.001


class Requests:
    def __init__(self, arrivals: Array, durations: Array, spec: Spec, limit: int, *, counts_requests: bool) -> None:
        self._arrivals = array("d", np.append(arrivals, math.inf).tobytes())
        self._durations = array("d", np.maximum(durations, SHORTEST_S).tobytes())
        self._waits, self._cold = array("d", bytes(8 * len(arrivals))), bytearray(len(arrivals))
        self._limit, self._window_s, self._counts_requests = limit or math.inf, spec.stable_window_s, counts_requests
        # How many have arrived, and how many of those have been sent to a pod.
        self._arrived = self._started = 0
        self._ends: list[float] = []
        # Changes of load that have not been reported, and the load before them.
        self._steps: list[tuple[float, int]] = []
        self._reported_level = 0
        # [time, level] for the highest loads of the last window, falling from the oldest to the newest.
        self._peaks: deque[list[float]] = deque()
        self.now, self.waiting, self.running = 0.0, 0, 0.0
        self.service_time_s: float | None = None
        self.loaded_until, self.ends_at = -math.inf, float(arrivals[-1]) if len(arrivals) else 0.0

    def advance(self, ready: list[ModelPod], cold_after: float, next_ready_at: float, watch: Watch) -> None:
        arrivals, ends, now = self._arrivals, self._ends, self.now
        soonest = (now // TICK_S + 1) * TICK_S
        self._dispatch(ready, now)
        stop = min(watch.until, next_ready_at)
        while self._peaks and self._peaks[0][0] < now - self._window_s - 1:
            self._peaks.popleft()
        # The averages lie between the window's extremes, so only the edge of zero can be foreseen.
        most = min(watch.high, watch.panic_high)
        if watch.low > 0 or (watch.high and (self._counts_requests or (self._peaks and self._peaks[0][1] > most))):
            stop = min(stop, soonest)
        quiet_s = 1 if watch.on_idle else self._window_s if watch.high else math.inf
        level = len(ends) + self._arrived - self._started
        if level:
            stop = min(stop, soonest if level > most else max(soonest, next_tick(watch.load_after)))
        while True:
            arrival = arrivals[self._arrived]
            if ends and ends[0] <= arrival:
                if ends[0] > stop:
                    break
                now = self.loaded_until = heappop(ends)
                self._note_peak(now, level)
                level -= 1
                if not self._counts_requests:
                    self._steps.append((now, -1))
                self._dispatch(ready, now)
                continue
            if not level and quiet_s < math.inf:
                quiet_at = max(soonest, next_tick(self.loaded_until + quiet_s))
                stop = min(stop, quiet_at) if quiet_at < arrival else stop
            if arrival > stop:
                break
            now, level = arrival, level + 1
            self._steps += ((now // 1, 1), (now // 1 + 1, -1)) if self._counts_requests else ((now, 1),)
            self._cold[self._arrived] = not ready and now >= cold_after
            self._arrived += 1
            self._dispatch(ready, now)
            if self._started < self._arrived and level > watch.backlog_room:
                # The activator's news of a queue goes out at once, and is then gathered a little.
                stop = min(stop, max(now, self.now + 0.25) if watch.backlog_room else now)
            stop = min(stop, next_tick(now + 1e-9 if level > most else max(now + 1e-9, watch.load_after)))
        if level:
            self.loaded_until = stop
            self._note_peak(stop, level)
        self.now, self.waiting, self.running = stop, self._arrived - self._started, len(ends)

    def report(self, place: int, steps: Steps, seconds: int) -> None:
        second = self.now // 1
        if self._reported_level:
            self._steps.append((0, self._reported_level))
        later, self._reported_level = [], 0
        for step in self._steps:
            if step[0] < second:
                steps.rows.append(place)
                steps.times.append(step[0])
                steps.changes.append(step[1])
                self._reported_level += step[1]
            else:
                later.append(step)
        self._steps = later

    def count(self, tally: Tally, warm_up_s: float, span_s: float) -> None:
        arrivals, waits = np.array(self._arrivals[:-1]), np.array(self._waits)
        counted = arrivals >= warm_up_s
        tally.requests, tally.cold_starts = int(counted.sum()), int(np.array(self._cold, bool)[counted].sum())
        tally.wait_seconds = float(waits[counted].sum())
        tally.note_waits(waits, counted.astype(float))
        tally.load_chart = chart(arrivals, arrivals + np.array(self._durations), span_s)
        tally.wait_chart = chart(arrivals, arrivals + waits, span_s)

    def _dispatch(self, ready: list[ModelPod], now: float) -> None:
        while self._started < self._arrived and ready:
            pod = ready[0]
            for each in ready:
                while each.ends and each.ends[0] <= now:
                    heappop(each.ends)
                if len(each.ends) < len(pod.ends):
                    pod = each
                if not pod.ends:
                    break
            if len(pod.ends) >= self._limit:
                return
            duration_s = self._durations[self._started]
            self._waits[self._started] = now - self._arrivals[self._started]
            self._started += 1
            heappush(pod.ends, now + duration_s)
            heappush(self._ends, now + duration_s)
            self.service_time_s = smoothed(self.service_time_s, duration_s)

    def _note_peak(self, now: float, level: int) -> None:
        peaks = self._peaks
        while peaks and peaks[-1][1] <= level:
            peaks.pop()
        peaks.append([now, level])
