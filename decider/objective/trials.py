"""Whether more pods help. While the objective is missed, each rise is a trial that has to show a gain."""

from dataclasses import dataclass
from typing import NamedTuple

# A rise is judged from the first of these factors on. For slow pods, one trial adds no more than the second.
LEAST_RISE, MOST_RISE = 1.25, 1.5
# The part of the rise that has to show in the requests finished, or in their latency.
LEAST_GAIN = 0.25
# What going back to fewer pods has to do for each request.
LEAST_SPEEDUP = 1.1
# Under this part of the objective, each pod is given this much more traffic at each review.
EASY, RELAXING = 0.7, 1.1
# Until a rate that missed, or a rise that did not help, is tried again. Each repeat doubles the time.
FIRST_RETRY_S, LONGEST_RETRY_S, LONGEST_FUTILE_S = 300.0, 86_400.0, 3600.0
# What a trial is given to be measured, after its pods should have started.
MEASURING_S = 90


class Measurement(NamedTuple):
    """Figures over a time in which the ready pods stayed about the same."""

    at: int
    ready: int
    # Requests a second: that arrived, that were finished, and that the forecast allows for.
    arrived: float
    finished: float
    expected: float
    # The service time of the latest requests only.
    service_s: float
    # Inside the pods, at the objective's percentile.
    in_pod_s: float
    # Too many requests took too long inside the pods; too many waited too long; some pod had more than one.
    slow: bool
    queued: bool
    crowded: bool


@dataclass(slots=True)
class Trials:
    # The requests a second that one pod should get, for pods that slow down before their slots are full.
    rate_limit: float | None = None
    # The lowest such rate that missed, until when it counts, and for how long the next will.
    missed_rate: float = 0.0
    missed_until: float = 0.0
    missed_for_s: float = FIRST_RETRY_S
    # What the trial under way is compared with, and the limit to go back to.
    before: Measurement | None = None
    earlier_limit: float | None = None
    # What showed that more pods do not help, and the count to keep to if they even made each request slower.
    futile: Measurement | None = None
    ceiling: int | None = None
    retry_s: float = FIRST_RETRY_S
    # The service time without the pods that were tried; and whether a trial begins at the next measurement.
    settled_s: float = 0.0
    is_retry_due: bool = False

    def review(self, now: Measurement, under_s: float, lead_s: float) -> bool:
        """Returns whether something changed, so that what was measured until now is spent."""
        before = self.before
        if not (now.slow or now.queued):
            self.before, self.is_retry_due = None, False
            if self.futile and now.in_pod_s <= under_s:
                self.futile, self.ceiling, self.retry_s = None, None, FIRST_RETRY_S
            return self._relax(now, under_s)
        if self.futile:
            if self.ceiling and now.ready <= self.ceiling and now.service_s * LEAST_SPEEDUP > self.futile.service_s:
                # Without the added pods requests are just as slow, so those pods were not the cause.
                self.ceiling = None
            if not self.is_retry_due:
                # What changed may be the end of the trouble, for which a trial begun now would get the credit.
                self.is_retry_due = self._has_changed(self.futile, now)
                return self.is_retry_due
            self.is_retry_due = False
            self.futile, self.ceiling, self.retry_s = None, None, min(2 * self.retry_s, LONGEST_FUTILE_S)
        elif before and now.ready >= LEAST_RISE * before.ready:
            self._judge(before, now)
            return True
        elif before and now.at < before.at + lead_s + MEASURING_S:
            if now.ready <= before.ready and now.service_s > before.service_s:
                # The new pods are not there yet, so this slowing is not their doing.
                self.before, self.settled_s = before._replace(service_s=now.service_s), now.service_s
            return False
        self._begin(now, under_s)
        return False

    def _has_changed(self, futile: Measurement, now: Measurement) -> bool:
        if now.at > futile.at + MEASURING_S:
            self.settled_s = max(self.settled_s, now.service_s)
        if now.queued and now.service_s * MOST_RISE < self.settled_s:
            return True
        growth = max(now.arrived / max(futile.arrived, 1e-9), now.service_s / futile.service_s)
        return now.at >= futile.at + self.retry_s and (now.queued or growth > LEAST_RISE)

    def _begin(self, now: Measurement, under_s: float) -> None:
        if not self.before:
            self.earlier_limit = self.rate_limit
        self.before, self.settled_s = now, now.service_s
        if now.slow and not now.crowded:
            self.before, self.futile = None, now
        elif now.slow:
            # What a pod finishes is what it can bear, however much more has arrived.
            rate = max(now.expected, now.arrived) / now.ready * min(now.finished / max(now.arrived, 1e-9), 1)
            self.rate_limit = max(rate, 1e-6) / min(max(now.in_pod_s / under_s, LEAST_RISE), MOST_RISE)
            if self.missed_rate and rate > self.missed_rate / LEAST_RISE and now.at > self.missed_until:
                self.missed_for_s = min(2 * self.missed_for_s, LONGEST_RETRY_S)
            self.missed_rate, self.missed_until = rate, now.at + self.missed_for_s

    def _judge(self, before: Measurement, now: Measurement) -> None:
        self.before, rise = None, min(now.ready / before.ready, 2)
        enough = 1 + LEAST_GAIN * (rise - 1)
        slower = now.service_s > enough * before.service_s
        if now.finished > enough * before.finished or now.in_pod_s * enough < before.in_pod_s:
            return
        # A queue alone may be a burst. Only slower requests show that the pods compete for something.
        if slower or (before.slow and now.slow):
            self.futile, self.ceiling, self.rate_limit = now, before.ready if slower else None, self.earlier_limit
            # The rate was not to blame.
            self.missed_rate = self.missed_until = 0.0

    def _relax(self, now: Measurement, under_s: float) -> bool:
        limit = self.rate_limit
        # A limit that does not set the count has not been put to the test.
        if not limit or now.in_pod_s > EASY * under_s or now.expected * RELAXING <= limit * (now.ready - 1):
            return False
        if now.ready > 1 and (limit * RELAXING**2 < self.missed_rate or now.at > self.missed_until):
            self.rate_limit = limit * RELAXING
        return self.rate_limit != limit
