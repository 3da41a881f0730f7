"""What has been seen of one revision's pods over time, beyond what their latest records say."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from statistics import fmean

from autoscaler.controller import metrics
from autoscaler.controller.deletion_costs import has_lowest_cost
from autoscaler.controller.scraping.pod_metrics import Reading
from autoscaler.controller.scraping.queue_proxy import ProxyReading, direct_load
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.removals import is_marked_cordoned
from decider.load.windows import smoothed

# A queue-proxy is scraped each second. An older figure is not counted as load.
FRESH_STAT_S = 2.5
# A failed drain call holds a pod this long after the last try, so that the choice does not swing back to it at once.
DRAIN_FAILURE_S = 60.0


@dataclass(slots=True)
class DrainState:
    """What came of the calls that tell its app to stop."""

    # When it acknowledged, while that still holds, and the run of its container that did.
    stopped_at: float = math.inf
    app_instance: str | None = None
    failure: str | None = None
    failed_at: float = -math.inf

    def note_stopped(self, app_instance: str, now: float) -> None:
        self.stopped_at, self.app_instance, self.failure = now, app_instance, None

    def note_failure(self, failure: str, now: float) -> None:
        self.stopped_at, self.failure, self.failed_at = math.inf, failure, now

    def recent_failure(self, now: float) -> str | None:
        return self.failure if now < self.failed_at + DRAIN_FAILURE_S else None


@dataclass(slots=True)
class TrackedPod:
    """A pod that its ReplicaSet counts, or a detached one."""

    record: PodRecord
    # When it was created, if that was seen, until it is ready.
    starting_since: float | None
    was_ready: bool = False
    reading: Reading = field(default_factory=Reading)
    proxy: ProxyReading = field(default_factory=ProxyReading)
    # The last time that the Service was seen to send it requests directly; infinite while it does.
    exposed_at: float = -math.inf
    marked_cordoned_at: float = math.inf
    drain: DrainState = field(default_factory=DrainState)

    @property
    def started(self) -> bool:
        # A worker may take jobs before it is ready. If it answers the drain call, it is up.
        is_up = self.was_ready or self.drain.app_instance is not None
        return is_up and self.record.app_running and self.record.ip is not None

    @property
    def serving(self) -> bool:
        return self.record.ready and self.record.ip is not None

    def direct_load(self, now: float, *, counts_requests: bool = False) -> float | None:
        """The load that reaches it without an activator, if its queue-proxy has just been read."""
        stat = self.proxy.stat if now - self.proxy.began_at <= FRESH_STAT_S else None
        return None if stat is None else direct_load(stat, counts_requests=counts_requests)


class PodTracker:
    __slots__ = ("_has_looked", "by_uid", "costs_changed_at", "proxied_since", "schedule_time_s", "start_time_s")

    def __init__(self, start_time_s: float | None = None) -> None:
        self.by_uid: dict[str, TrackedPod] = {}
        # Running estimates, from a pod's creation until it has a node and until it is ready.
        self.schedule_time_s: float | None = None
        self.start_time_s = start_time_s
        self.costs_changed_at = -math.inf
        # Since when every request has gone through a live activator.
        self.proxied_since = math.inf
        self._has_looked = False

    def follow(
        self, records: Iterable[PodRecord], routed: Collection[str], activators: Iterable[str], now: float
    ) -> None:
        """`routed` has the addresses behind the revision's Service, and `activators` those of the live activators."""
        known, self.by_uid, exposed = self.by_uid, {}, False
        for record in records:
            before = known.get(record.uid)
            pod = before or TrackedPod(record, now if self._has_looked and not record.was_ready else None)
            if has_lowest_cost(record) != bool(before and has_lowest_cost(before.record)):
                self.costs_changed_at = now
            if pod.starting_since is not None:
                self._time_start(pod, record, now, had_node=bool(before and before.record.node))
            pod.record, pod.was_ready = record, pod.was_ready or record.was_ready
            pod.exposed_at = math.inf if record.ip in routed else min(pod.exposed_at, now)
            is_marked = is_marked_cordoned(record.annotations)
            pod.marked_cordoned_at = min(pod.marked_cordoned_at, now) if is_marked else math.inf
            exposed = exposed or record.ip in routed
            self.by_uid[record.uid] = pod
        proxied = not exposed and any(ip in routed for ip in activators)
        self.proxied_since, self._has_looked = min(self.proxied_since, now) if proxied else math.inf, True

    @property
    def attached(self) -> dict[str, PodRecord]:
        """Those that its ReplicaSets count, by UID."""
        return {uid: pod.record for uid, pod in self.by_uid.items() if not pod.record.detached}

    def note_requests(self, uids: Iterable[str]) -> None:
        """An activator sends requests as soon as a pod passes its own probe, which may be before the kubelet's."""
        for uid in uids:
            if pod := self.by_uid.get(uid):
                pod.was_ready = True

    def serving(self, cordoned: Collection[str]) -> list[TrackedPod]:
        return [pod for uid, pod in self.by_uid.items() if pod.serving and uid not in cordoned]

    def direct_load(self, cordoned: Collection[str], now: float, *, counts_requests: bool = False) -> float | None:
        """Total direct load, extrapolated from the serving pods that were scraped. Cordoned pods add only their own."""
        serving = [pod.direct_load(now, counts_requests=counts_requests) for pod in self.serving(cordoned)]
        sample = [load for load in serving if load is not None]
        if not sample:
            return None
        leaving = (self.by_uid[uid] for uid in cordoned if uid in self.by_uid)
        return fmean(sample) * len(serving) + sum(
            pod.direct_load(now, counts_requests=counts_requests) or 0 for pod in leaving
        )

    def _time_start(self, pod: TrackedPod, record: PodRecord, now: float, *, had_node: bool) -> None:
        assert pod.starting_since is not None
        taken_s = now - pod.starting_since
        if record.node and not had_node:
            self.schedule_time_s = smoothed(self.schedule_time_s, taken_s)
            metrics.SCHEDULE_TIME.observe(taken_s)
        if record.ready:
            self.start_time_s, pod.starting_since = smoothed(self.start_time_s, taken_s), None
            metrics.START_TIME.observe(taken_s)
