"""One controller process: the real `Budgets` and the real step, on caches that lag."""

import math
from dataclasses import dataclass, replace
from types import SimpleNamespace

from autoscaler.controller.budgets.budgets import Budgets
from autoscaler.controller.budgets.records import Record, lease_name
from autoscaler.kube.cache import Cache
from autoscaler.kube.resources import PODS, Key
from decider.counting.averages import Averages
from decider.counting.lifecycle import ACTIVATING, Lifecycle
from decider.engine.adoption import adopt, inherited_cordons
from decider.engine.observation import Answer, Observation
from decider.engine.step import decide
from decider.removal.workload import DeletionRank, Outcome, PodState, Workload, WriteResult
from tests.simulation.budget.cluster import KINDS, RESOURCE

BUDGET = "gpus"
RECORD = Key("", lease_name(BUDGET))
RETRY_S = 0.2


class WatchedCache(Cache):
    def __init__(self, group_by=None):
        super().__init__(None, PODS, None, group_by=group_by)

    def receive(self, key, record, version):
        self._version = version
        self._observe(key, record)

    def take_reply(self, record):
        meta = {"namespace": record.key.namespace, "name": record.key.name, "resourceVersion": record.version}
        self.accept({"metadata": meta}, record)

    def has_all(self, key):
        return True


@dataclass
class Revision:
    state: object
    answers: tuple
    outcome: Outcome = None
    timer: int = 0


class Job:
    """Like one key of a `WorkQueue`. `work` gets a function to call when it is done."""

    def __init__(self, clock, work):
        self._clock, self._work, self._is_running, self._is_due = clock, work, False, False

    def add(self, *_):
        if not (self._is_due or self._is_running):
            self._clock.after(0.02, self._run)
        self._is_due = True

    def _run(self):
        self._is_due, self._is_running = False, True
        self._work(self._done)

    def _done(self, *, failed=False):
        again, self._is_due, self._is_running = self._is_due, False, False
        if failed:
            self._clock.after(RETRY_S, self.add)
        elif again:
            self.add()


class Controller:
    def __init__(self, world, name, behind_s):
        self.name, self._world, self._clock, self._cluster = name, world, world.clock, world.cluster
        self.keys, self._revisions, self.is_running = set(), {}, True
        self._steps = {key: Job(world.clock, lambda done, key=key: self._step(key, done)) for key in world.apps}
        by_deployment = {"autoscalers", "pods"}
        caches = {
            kind: WatchedCache((lambda each: each.deployment) if kind in by_deployment else None) for kind in KINDS
        }
        self._caches = SimpleNamespace(**caches, namespace="", autoscaler_of=caches["autoscalers"].get)
        self.configuration = SimpleNamespace(defaults=world.defaults)
        work = SimpleNamespace(shards=SimpleNamespace(owns=self.keys.__contains__), changed=self.changed)
        self._settling, self._recheck_at = Job(world.clock, self._settle), 0
        self.budgets = Budgets(self._caches, caches["records"], self.configuration, work, self._settling)
        for kind in ("autoscalers", "deployments"):
            caches[kind].listen(lambda old, new: self.changed((new or old).key))
        caches["pods"].listen(lambda old, new: self.changed((new or old).deployment))
        self._watches = [world.cluster.watch(kind, caches[kind].receive, behind_s) for kind in KINDS]

    def gain(self, key):
        self.keys.add(key)
        self.budgets.all_changed()
        self.changed(key)

    def lose(self, key, shard):
        self.keys.discard(key)
        self._revisions.pop(key, None)
        self.budgets.forget([shard])

    def end(self):
        self.is_running = False
        self.keys.clear()
        for watch in self._watches:
            watch.close()

    def changed(self, key, *, urgent=False):
        if key in self.keys:
            self._steps[key].add()

    def _settle(self, done):
        proposal, records = (
            self.is_running and self.budgets.propose(BUDGET, self._clock.now),
            self._cluster.objects["records"],
        )
        if proposal and (delay_s := self.budgets.recheck_s(BUDGET)) and self._recheck_at <= self._clock.now:
            self._recheck_at = self._clock.now + delay_s
            self._clock.at(self._recheck_at, self._settling.add)
        if not (proposal and proposal.is_new):
            if proposal:
                self.budgets.stored(proposal)
            return done()

        def write():
            if records.get(RECORD) is not proposal.record and self._world.has_conditional_record:
                return None
            return self._cluster.put("records", RECORD, Record(RECORD, "", RESOURCE, proposal.plan.entries))

        def answered(result, stored):
            if stored:
                self._caches.records.take_reply(stored)
                self.budgets.stored(proposal)
            done(failed=not stored)

        amounts = {name: entry.amount for name, entry in proposal.plan.entries.items()}
        return self._cluster.request(("record by", self.name, amounts), write, answered)

    def _step(self, key, done):
        deployment, app, now = self._caches.deployments.get(key), self._world.apps[key], self._clock.now
        if key not in self.keys:
            return done()
        if not (deployment and self._caches.autoscalers.get(key)):
            self._revisions.pop(key, None)
            self.budgets.ask(key, None, None)
            return done()
        pods = {pod.key.name: pod for pod in self._caches.pods.group(key) if pod.active}
        revision = self._revisions.get(key)
        cordons = inherited_cordons(revision.state) if revision else {}
        states = tuple(_state_of(pod, cordons) for pod in pods.values())
        workload = Workload(deployment.replicas, states, deployment.observed and deployment.counted == len(pods))
        if not revision:
            state = adopt(app.config.spec, workload, now=now, resumed=Lifecycle(ACTIVATING, now, initialized=True))
            revision = self._revisions[key] = Revision(state, (Answer(),) * len(app.config.entries))

        def ask(question):
            working = self._cluster.working_until
            holds = {name: "it is working" for name, pod in pods.items() if working.get(pod.key, 0) > now}
            revision.answers = (*revision.answers[:-1], Answer(holds, now, now, now))
            return revision.answers

        load, allowance = (
            Averages(now, app.load, app.load, True, now, app.load),
            self.budgets.allowance(key, app.claim, deployment),
        )
        seen = Observation(app.config, workload, load, revision.answers, outcome=revision.outcome, allowance=allowance)
        result = decide(revision.state, seen, now, ask)
        revision.state, revision.outcome, revision.timer, actions = (
            result.state,
            None,
            revision.timer + 1,
            result.actions,
        )
        self.budgets.ask(key, app.claim, actions.demand)
        # A real tick would also step a revision whose count has yet to follow its load.
        next_tick = now + 2 if result.state.window.pods != app.load else math.inf
        if (
            at := min(math.inf if actions.recheck_at is None else actions.recheck_at, actions.next_change.at, next_tick)
        ) < math.inf:
            self._clock.at(max(at, now), lambda timer=revision.timer: timer == revision.timer and self.changed(key))
        return self._write(revision, deployment, pods, actions, done)

    def _write(self, revision, deployment, pods, actions, done):
        cluster, key, replicas = self._cluster, deployment.key, actions.replicas
        for name, pod in pods.items():
            if pod.has_lowest_cost != (name in actions.lowest_cost):
                cluster.edit_pod(pod.key, has_lowest_cost=name in actions.lowest_cost)
        if replicas is None and not actions.fence:
            return done()
        kind = "fence" if replicas is None else "raised" if replicas > deployment.replicas else "lowered"

        def write():
            present = cluster.objects["deployments"].get(key)
            is_same = present and present.version == deployment.version
            if kind == "raised" and not self._world.has_conditional_rise:
                is_same = present and present.replicas == deployment.replicas
            if not is_same:
                return None
            if replicas is None:
                return cluster.put("deployments", key, replace(present))
            stored = cluster.scale(key, replicas)
            self._world.count_written(key, kind)
            return stored

        def answered(result, stored):
            revision.outcome = Outcome(**{kind: result})
            if stored:
                self._caches.deployments.take_reply(stored)
            done(failed=result is not WriteResult.DONE)

        return cluster.request((key.name, kind, "to", replicas, "by", self.name), write, answered)


def _state_of(pod, cordons):
    name, rank = pod.key.name, DeletionRank.READY if pod.ready else DeletionRank.PENDING
    drained_at = cordons.get(name, -math.inf)
    return PodState(name, name, rank, pod.created_at, pod.ready, pod.has_lowest_cost, drained_at, started=pod.ready)
