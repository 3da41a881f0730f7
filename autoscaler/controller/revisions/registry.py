"""Keeps a `Revision` and a row of the decider's table for each PodAutoscaler, in step with the caches."""

import math
from collections.abc import Callable, Collection
from functools import partial

from autoscaler.controller.cluster import Cluster, Deployment
from autoscaler.controller.configuration import Configuration
from autoscaler.controller.link.activators import Activators
from autoscaler.controller.publishing.status import Problem
from autoscaler.controller.revisions.adoption import adopt
from autoscaler.controller.revisions.revision import FRESH_STAT_S, Revision
from autoscaler.controller.revisions.saved import came_late
from autoscaler.controller.telling.events import Events, about
from autoscaler.kube.podautoscalers import DEFAULT_TIMEOUT_S, TIMEOUT_KEY, PodAutoscaler
from autoscaler.kube.resources import Key
from autoscaler.plugins.panel import Panel
from autoscaler.settings.keys import setting_annotations
from autoscaler.settings.resolve import Settings, Subject, resolve
from decider.counting.table import Table

MOST_FAULT_EVENTS = 10
# After its first window, an adopted revision has this long to find its pods held again, for their ages to count.
EARLIER_HOLDS_S = 60


class Registry:
    def __init__(
        self,
        cluster: Cluster,
        configuration: Configuration,
        activators: Activators,
        events: Events,
        touch: Callable[[Key], None],
    ) -> None:
        self._cluster, self._configuration, self._activators, self._events = cluster, configuration, activators, events
        self._touch = touch
        self.table = Table()
        self._by_key: dict[Key, Revision] = {}
        self.by_row: dict[int, Revision] = {}
        # The only revisions that need work of their own each second.
        self.with_pods: set[Revision] = set()
        self.advised: set[Revision] = set()
        self.readers: set[Revision] = set()

    def get(self, key: Key) -> Revision | None:
        return self._by_key.get(key)

    def all(self) -> Collection[Revision]:
        return self._by_key.values()

    def target(self, autoscaler: PodAutoscaler) -> Deployment | Problem:
        name = autoscaler.deployment.name
        if autoscaler.target_kind != "Deployment":
            return Problem(
                "UnsupportedTarget", f"spec.scaleTargetRef.kind is {autoscaler.target_kind!r}; set 'Deployment'."
            )
        deployment = self._cluster.deployments.get(autoscaler.deployment)
        if deployment is None:
            return Problem(
                "TargetNotFound", f"spec.scaleTargetRef.name is {name!r}; create that Deployment, or correct the name."
            )
        first = min(
            self._cluster.autoscalers.group(autoscaler.deployment), key=lambda rival: (rival.created_at, rival.key)
        )
        if first.key != autoscaler.key:
            return Problem(
                "TargetTaken",
                f"PodAutoscaler {first.key.name} already scales Deployment {name}; delete one of the two.",
            )
        return deployment

    def refresh(self, key: Key, now: float) -> tuple[Revision, Deployment] | None:
        """Bring a revision up to date, adopting or forgetting it as needed."""
        autoscaler, revision = self._cluster.autoscalers.get(key), self._by_key.get(key)
        deployment = autoscaler and self.target(autoscaler)
        if autoscaler is None or not isinstance(deployment, Deployment):
            self.forget(revision)
            return None
        pods = [pod for pod in self._cluster.pods.group(deployment.key) if pod.active]
        subject = Subject(
            autoscaler.annotations, autoscaler.container_concurrency, autoscaler.reachable, autoscaler.from_knative
        )
        source = (subject, self._configuration.defaults)

        if revision and came_late(autoscaler, revision, now):
            self.forget(revision)
            revision = None
        if revision is None or (revision.autoscaler.uid, revision.autoscaler.deployment) != (
            autoscaler.uid,
            deployment.key,
        ):
            self.forget(revision)
            warn = partial(self._events.warn, about(autoscaler), "UnreadableState")
            revision = adopt(
                autoscaler, source, pods, deployment.replicas, self.table, Panel(partial(self._touch, key)), now, warn
            )
            self._by_key[key] = self.by_row[revision.row] = revision
            self._apply(revision, None)
        elif revision.resolved_from != source:
            before, revision.resolved_from = revision.settings, source
            revision.settings = resolve(*source, before)
            self._apply(revision, before)

        revision.autoscaler = autoscaler
        revision.follow(pods, now)
        (self.with_pods.add if pods else self.with_pods.discard)(revision)
        (self.readers.add if pods and revision.settings.policy.reads else self.readers.discard)(revision)
        # Knative gives a pod the revision's time-out as its grace period.
        own_timeout_s = revision.settings.values.get(TIMEOUT_KEY, DEFAULT_TIMEOUT_S)
        revision.timeout_s = deployment.termination_grace_s if autoscaler.from_knative else own_timeout_s
        revision.refusal = deployment.refusal if deployment.replicas > len(pods) else None
        self.table.facts.replicas[revision.row] = deployment.replicas
        self.table.facts.ready[revision.row] = len(revision.serving())
        self._note_route(revision, now)
        self.note_demand(revision, now)
        self._note_lingering(revision, now)
        if now - revision.adopted_at > revision.settings.spec.stable_window_s + EARLIER_HOLDS_S:
            revision.earlier_holds.clear()
        return revision, deployment

    def note_demand(self, revision: Revision, now: float) -> None:
        demands, facts = self._activators.demands(revision.key), self.table.facts
        facts.waiting[revision.row] = sum(demand.waiting for demand in demands)
        facts.running[revision.row] = sum(demand.running for demand in demands) + (revision.direct_load(now) or 0)

    def _note_lingering(self, revision: Revision, now: float) -> None:
        facts, row = self.table.facts, revision.row
        if revision.autoscaler.reachable or facts.waiting[row]:
            revision.lingering_since = None
        elif facts.running[row]:
            revision.lingering_since = revision.lingering_since or now
        # Just after adoption, nothing is known of its requests yet.
        elif not revision.abandoned and now - revision.adopted_at >= FRESH_STAT_S:
            revision.lingering_since = None
        abandoned = now >= (revision.abandon_at or math.inf)
        if abandoned and not revision.abandoned:
            message = "No route leads here, and max-hold has ended the wait for the requests that are still open"
            self._events.warn(about(revision.autoscaler), "MaxHoldReached", message)
        revision.abandoned = abandoned
        self.table.specs.max_scale[row] = 0 if abandoned else revision.settings.spec.max_scale

    def _note_route(self, revision: Revision, now: float) -> None:
        endpoints = self._cluster.endpoints.get(revision.key)
        ips = endpoints.ips if endpoints else set()
        exposed = [member for member in revision.members.values() if member.pod.ip in ips]
        for member in revision.members.values():
            if member.pod.ip in ips:
                member.exposed_at = math.inf
            else:
                member.exposed_at = min(member.exposed_at, now)
        since = self.table.facts.proxied_since
        proxied = not exposed and any(pod.ip in ips for pod in self._activators.live())
        since[revision.row] = min(since[revision.row], now) if proxied else math.inf

    def _apply(self, revision: Revision, before: Settings | None) -> None:
        settings = revision.settings
        self.table.configure(revision.row, settings.spec)
        if before and before.counts_requests != settings.counts_requests:
            self.table.windows.clear(revision.rows)
        revision.panel.seat(settings.policy)
        revision.advice_due_at = 0
        bad, given = (
            {fault.key for fault in settings.faults},
            setting_annotations(revision.resolved_from[0].annotations),
        )
        kept = {key: text for key, text in revision.good_annotations.items() if key in bad}
        revision.good_annotations = {key: text for key, text in given.items() if key not in bad} | kept
        (self.advised.add if revision.panel.advises else self.advised.discard)(revision)
        if not revision.panel.advises:
            self.table.advise(revision.row)
        for fault in [f for f in settings.faults if not before or f not in before.faults][:MOST_FAULT_EVENTS]:
            self._events.warn(
                about(revision.autoscaler), "BadAnnotation", f"PodAutoscaler {revision.key}: annotation {fault}"
            )

    def forget(self, revision: Revision | None) -> None:
        if revision:
            del self._by_key[revision.key], self.by_row[revision.row]
            self.with_pods.discard(revision)
            self.advised.discard(revision)
            self.readers.discard(revision)
            self.table.remove(revision.row)
