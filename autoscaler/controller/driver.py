"""The controller's driver of the engine: observe one revision, step, and carry out the actions."""

import math
from collections.abc import Container

from autoscaler.controller.budgets.budgets import Budgets
from autoscaler.controller.cluster import Cluster
from autoscaler.controller.deletion_costs import has_lowest_cost
from autoscaler.controller.events import AFTER_SCALING_S
from autoscaler.controller.inputs.pods import TrackedPod
from autoscaler.controller.inputs.scraper import Scraper
from autoscaler.controller.link.cordons import Cordons
from autoscaler.controller.pacing import StepPacer
from autoscaler.controller.queue import RETRY
from autoscaler.controller.reconcile.drain_calls import DrainCalls
from autoscaler.controller.reconcile.removals import RemovalWrites
from autoscaler.controller.reconcile.writes import Writes
from autoscaler.controller.revisions.observer import Observer
from autoscaler.controller.revisions.registry import Registry
from autoscaler.controller.revisions.revision import Revision
from autoscaler.controller.status.announcer import Announcer
from autoscaler.controller.status.writer import published_parts
from autoscaler.controller.work import Work
from autoscaler.kube.client import Api
from autoscaler.kube.removals import REMEMBERED_S
from autoscaler.kube.resources import Key
from autoscaler.runtime import clock
from decider.engine.observation import Answer, Observation
from decider.engine.questions import Question
from decider.engine.result import Actions
from decider.engine.step import decide
from decider.load.table import LoadTable
from decider.removal.state import Stage
from decider.removal.workload import NO_WRITES


class Driver:
    def __init__(
        self,
        api: Api,
        cluster: Cluster,
        registry: Registry,
        observer: Observer,
        table: LoadTable,
        scraper: Scraper,
        cordons: Cordons,
        drain_calls: DrainCalls,
        removals: RemovalWrites,
        announcer: Announcer,
        budgets: Budgets,
        work: Work,
    ) -> None:
        self._pacer = StepPacer()
        self._api, self._cluster, self._registry, self._observer = api, cluster, registry, observer
        self._table, self._scraper, self._cordons, self._budgets = table, scraper, cordons, budgets
        self._drain_calls, self._removals, self._announcer, self._work = drain_calls, removals, announcer, work

    async def reconcile(self, key: Key) -> float | None:
        """Returns the seconds until the revision needs another step, if its load and pods stay as they are."""
        if autoscaler := self._cluster.autoscalers.get(key):
            if not self._cluster.pods.has_all(autoscaler.deployment):
                return RETRY
            if wait_s := self._pacer.wait_s(key):
                return wait_s
        now, must_publish = clock.now(), self._work.take_changed(key)
        is_waking = False
        try:
            with self._pacer.timing(key):
                if revision := self._registry.refresh(key, now):
                    before = None if must_publish else published_parts(revision)
                    actions = self._step(revision, now)
            if revision is None:
                self._cordons.lift_all(key)
                self._budgets.ask(key, None, None)
                await self._resume_and_unannotate(key)
                return None
            is_waking = bool(actions.replicas) and not revision.deployment.replicas
            try:
                await self._carry_out(revision, actions)
            finally:
                must_publish = must_publish or published_parts(revision) != before
        finally:
            # After the writes, so that publishing never delays a wake-up.
            if must_publish:
                self._work.publish(key, AFTER_SCALING_S if is_waking else 0)
        # An annotation that has been remembered long enough is removed at a step.
        recheck_at = min(actions.recheck_at, now + REMEMBERED_S / 10 if self._cluster.noted_pods.of(key) else math.inf)
        return None if recheck_at == math.inf else recheck_at - clock.now()

    async def _resume_and_unannotate(self, key: Key, kept: Container[str] = ()) -> None:
        """Pods that are no longer podtide's are resumed, and lose its annotations. `kept` has the others' UIDs."""
        noted = (pod for pod in self._cluster.noted_pods.of(key) if pod.active and pod.uid not in kept)
        pods = [pod for pod in noted if not (pod.detached or self._cluster.is_scaled_for_another(pod, key))]
        self._drain_calls.follow(key, (TrackedPod(pod, None) for pod in pods), None, ())
        await self._removals.carry_out(key, pods, None, ())

    def _step(self, revision: Revision, now: float) -> Actions:
        def ask(question: Question, seen: Observation) -> tuple[Answer, ...]:
            if not seen.is_asleep:
                revision.saving.note_learned()
            return revision.plugins.ask(question, self._observer.fleet(revision, seen, question, now), now)

        result = decide(revision.state, self._observer.observe(revision, now), now, ask)
        revision.state, revision.explanation, revision.outcome = result.state, result.explanation, NO_WRITES
        self._budgets.ask(revision.key, revision.budget, result.actions.demand)
        revision.standing = self._budgets.standing(revision.key)
        if result.explanation.stage not in (Stage.WRITING, Stage.REMOVING):
            revision.refused_write = None
        return result.actions

    async def _carry_out(self, revision: Revision, actions: Actions) -> None:
        if actions.clear_windows:
            self._table.clear(revision.row)
        self._table.expect(revision.row, actions.next_change)
        self._cordons.announce(revision.key, actions.cordons, revision.pods.by_uid)
        self._announcer.decided(revision, actions.events)
        key, policy = revision.key, revision.settings.policy
        self._drain_calls.follow(key, revision.pods.by_uid.values(), policy.drain, actions.stop)
        if actions.scrape_after is not None:
            self._scraper.read_metrics(key, revision.pods, policy, revision.latency, actions.scrape_after, awaited=True)
            revision.signals.read_again(policy.signals_for_removal, actions.scrape_after)
        try:
            if revision.autoscaler.is_ours:
                await self._scale(revision, actions)
        finally:
            if actions.removal_statuses or self._cluster.noted_pods.of(key):
                pods = [pod.record for pod in revision.pods.by_uid.values()]
                await self._removals.carry_out(key, pods, actions.removal_statuses, actions.delete)
                await self._resume_and_unannotate(key, revision.pods.by_uid)

    async def _scale(self, revision: Revision, actions: Actions) -> None:
        pods = revision.pods.attached
        has_costs = actions.lowest_cost or any(map(has_lowest_cost, pods.values()))
        if actions.replicas is not None or actions.fence or actions.resizes or has_costs:
            writes = Writes(
                self._api,
                self._cluster,
                revision.deployment,
                pods,
                protected=revision.settings.protects_pods,
                budgeted=revision.budget is not None,
            )
            revision.other_writers.expect(actions.replicas)
            revision.outcome = await writes.carry_out(actions)
            if writes.refusal or revision.outcome.lowered:
                revision.refused_write = writes.refusal
            self._announcer.wrote(revision, actions, pods, writes.resized)
            if writes.errors:
                # The queue then steps again, with back-off.
                raise writes.errors[0]
            if revision.outcome.refused_resizes:
                self._work.due(revision.key)
