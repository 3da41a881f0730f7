"""What the controller remembers about one revision."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from statistics import fmean

from autoscaler.controller.revisions.ledger import Ledger
from autoscaler.controller.telling import metrics
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.questions import REASON_KEY
from autoscaler.kube.resources import Key
from autoscaler.kube.sizing import Sizing
from autoscaler.plugins.panel import Panel
from autoscaler.plugins.seat import Seat
from autoscaler.scraping.pod_metrics import Reading
from autoscaler.scraping.queue_proxy import ProxyReading, direct_load
from autoscaler.settings.resolve import Defaults, Settings, Subject
from decider.counting.windows import smoothed
from decider.removal.planner import Descent, Plan, Step

CHART_STEP_S = 5
FRESH_STAT_S = 2.5
NO_PLAN = Plan(Step.STEADY, Descent())


@dataclass(slots=True)
class Member:
    """A pod that its ReplicaSet counts."""

    pod: PodRecord
    # When it was created, if that was seen, until it is ready.
    starting_since: float | None
    was_ready: bool = False
    reading: Reading = field(default_factory=Reading)
    proxy: ProxyReading = field(default_factory=ProxyReading)
    # The last time that the Service was seen to send it requests directly.
    exposed_at: float = -math.inf

    @property
    def started(self) -> bool:
        return self.was_ready and self.pod.app_running and self.pod.ip is not None

    def direct_load(self, now: float, *, counts_requests: bool = False) -> float | None:
        """The load that reaches it without an activator, if its queue-proxy has just been read."""
        stat = self.proxy.stat if now - self.proxy.began_at <= FRESH_STAT_S else None
        return None if stat is None else direct_load(stat, counts_requests=counts_requests)


@dataclass(slots=True, eq=False)
class Revision:
    autoscaler: PodAutoscaler
    row: int
    settings: Settings
    resolved_from: tuple[Subject, Defaults]
    adopted_at: float
    panel: Panel
    members: dict[str, Member] = field(default_factory=dict)
    plan: Plan = NO_PLAN
    ledger: Ledger = field(default_factory=Ledger)
    # Cordons of pods that have just gone, kept until every activator's own watch must have seen that.
    departed: dict[str, tuple[int, float]] = field(default_factory=dict)
    held: frozenset[str] = frozenset()
    advice_due_at: float = 0.0
    # The annotations as they last were without fault, and the holds' ages as an earlier controller left them.
    good_annotations: Mapping[str, str] = field(default_factory=dict)
    earlier_holds: dict[str, float] = field(default_factory=dict)
    # What it was adopted with, and what this controller has lately sent to be stored.
    stored: tuple[int, ...] = ()
    has_learned: bool = False
    learned_saved_at: float = 0.0
    shadow_verdicts: dict[Seat, str | None] = field(default_factory=dict)
    # Since when open requests have kept pods that no route leads to, and whether `max-hold` has ended that.
    lingering_since: float | None = None
    abandoned: bool = False
    service_time_s: float | None = None
    start_time_s: float | None = None
    schedule_time_s: float | None = None
    refusal: str | None = None
    timeout_s: float = 0.0
    panicking: bool = False
    # (step, load, pods) for the last minutes in which it had pods.
    chart: list[tuple[int, float, int]] = field(default_factory=list)
    # What the activators are told of job sizes; and why pods could not be resized, with the time to try again.
    sizing: Sizing | None = None
    stuck: dict[str, tuple[str, float]] = field(default_factory=dict)

    @property
    def key(self) -> Key:
        return self.autoscaler.key

    @property
    def rows(self) -> slice:
        return slice(self.row, self.row + 1)

    @property
    def plugin_failures(self) -> list[str]:
        failures = [f"{seat.entry.plugin.name} {seat.failure}" for seat in self.panel.failed()]
        # A policy that cannot be read while a plugin is missing may well name a guard, so it must not act as `default`.
        return failures if self.settings.good_policy else [*failures, *self.resolved_from[1].broken_sources]

    @property
    def stored_reason(self) -> str | None:
        reason: str | None = (self.autoscaler.status.get("annotations") or {}).get(REASON_KEY)
        return reason

    @property
    def abandon_at(self) -> float | None:
        limit_s = self.settings.policy.max_hold_s
        return None if self.lingering_since is None or limit_s is None else self.lingering_since + limit_s

    def serving(self) -> list[PodRecord]:
        cordons = self.plan.descent.cordons
        return [m.pod for uid, m in self.members.items() if m.pod.ready and m.pod.ip and uid not in cordons]

    def direct_load(self, now: float, *, counts_requests: bool = False) -> float | None:
        """The same for all pods. Those that were read stand for the rest; cordoned ones stand only for themselves."""
        serving = [self.members[pod.uid].direct_load(now, counts_requests=counts_requests) for pod in self.serving()]
        sample = [load for load in serving if load is not None]
        if not sample:
            return None
        leaving = (self.members[uid] for uid in self.plan.descent.cordons if uid in self.members)
        return fmean(sample) * len(serving) + sum(
            m.direct_load(now, counts_requests=counts_requests) or 0 for m in leaving
        )

    def unreadable(self, now: float) -> dict[str, str]:
        """Why the metrics of a pod that may be working are not known, by pod name."""
        if not self.settings.policy.acts_on_metrics:
            return {}
        return {m.pod.key.name: why for m in self.members.values() if m.started and (why := m.reading.problem(now))}

    def read_at(self, now: float) -> float:
        """When the oldest of the readings in use began."""
        if not self.settings.policy.acts_on_metrics:
            return now
        return min((member.reading.began_at for member in self.members.values() if member.started), default=now)

    def follow(self, pods: list[PodRecord], now: float, *, first_look: bool = False) -> None:
        known, self.members = self.members, {}
        for pod in pods:
            member = known.get(pod.uid) or Member(pod, None if first_look or pod.was_ready else now)
            if pod.node and member.starting_since is not None and not (pod.uid in known and member.pod.node):
                self.schedule_time_s = smoothed(self.schedule_time_s, now - member.starting_since)
                metrics.SCHEDULE_TIME.observe(now - member.starting_since)
            member.pod, member.was_ready = pod, member.was_ready or pod.was_ready
            if pod.ready and member.starting_since is not None:
                self.start_time_s = smoothed(self.start_time_s, now - member.starting_since)
                metrics.START_TIME.observe(now - member.starting_since)
                member.starting_since = None
            self.members[pod.uid] = member


def token_of(uid: str, cordoned_at: float) -> int:
    """Pods that are cordoned at the same moment drain at different ones, so each needs its own."""
    return int.from_bytes(blake2b(f"{uid} {cordoned_at}".encode(), digest_size=8).digest())
