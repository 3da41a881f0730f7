"""Revisions that share one budget under two controllers, and the run that a seed stands for."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from types import SimpleNamespace

from autoscaler.kube.pod_requests import UNIT
from autoscaler.kube.resources import Key
from autoscaler.policy.settings.budget_claims import BudgetClaim
from autoscaler.policy.settings.budgets import Budget
from autoscaler.policy.settings.keys import POLICY_KEY
from autoscaler.wire.placement import shard_of
from decider.counting.spec import Spec
from decider.engine.config import Config
from tests.simulation.budget.cluster import LATEST_WRITE_S, RESOURCE, Autoscaler, Cluster
from tests.simulation.budget.controller import BUDGET, Controller
from tests.simulation.clock import Clock
from tests.simulation.faults import Faults
from tests.simulation.world import policy

RATES = {
    "controller cache lags": 0.15,
    "write is refused": 0.15,
    "write is slow": 0.2,
    "reply is lost": 0.1,
    "write lands late": 0.2,
    "controller manager stalls": 0.2,
    "pod is slow to stop": 0.5,
    "controller crashes": 0.15,
    "shard moves": 0.25,
    "limit changes": 0.15,
    "pod is held": 0.5,
    "pod dies": 0.1,
    "another writer raises the count": 0.1,
    "revision is deleted": 0.05,
    "priority changes": 0.1,
}
KEYS = [Key("one", "a"), Key("one", "b"), Key("two", "c"), Key("two", "d")]
FAULTY_S, CONVERGES_WITHIN_S, STAYS_FOR_S = 24, 60, 60
# What no controller can know of yet when it reserves: a lower limit, or a pod that someone else has added.
UNSEEN_S = LATEST_WRITE_S + 10
SPEC = Spec(target=1, total=1, slots=1, stable_window_s=4, panic_window_s=2, grace_s=0, target_burst_capacity=-1)


@dataclass
class App:
    size: int
    claim: BudgetClaim
    config: Config
    load: int = 0

    @property
    def want(self):
        return max(self.load, self.config.spec.min_scale)


class World:
    def __init__(self, clock, faults, *, has_conditional_record=True, has_conditional_rise=True):
        self.clock, self.faults, chance = clock, faults, clock.chance
        self.has_conditional_record, self.has_conditional_rise = has_conditional_record, has_conditional_rise
        self.cluster, self.counts = (
            Cluster(clock, faults, lambda pod: self._check_limit(f"{pod.key.name} was made")),
            Counter(),
        )
        # Each is (until when it counts, amount).
        self._earlier_limits, self._added_by_others = [], []
        self.apps, self.controllers = {}, []
        self.limit = 0
        self._set_limit(chance.randint(2, 8))
        sizes = chance.choice(([1], [1], [1, 2], [1, 2, 3]))
        for key in KEYS[: chance.randint(2, len(KEYS))]:
            spec = replace(SPEC, min_scale=chance.choice((0, 0, 0, 1, 2)))
            claim = BudgetClaim(BUDGET, chance.choice((0, 0, 5)), chance.choice((1, 1, 2)))
            app = self.apps[key] = App(chance.choice(sizes) * UNIT, claim, Config(spec, policy()[:3]))
            clock.tell(key.name, f"takes {app.size}, with min-scale {spec.min_scale} and {claim}")
            self.cluster.add_deployment(key, app.size)
            self._annotate(key)
        self.controllers = [Controller(self, name, 0) for name in "XY"]
        for key in self.apps:
            chance.choice(self.controllers).gain(key)

    def count_written(self, key, kind):
        self.counts[f"counts {kind}"] += 1
        if kind == "raised":
            self._check_limit(f"{key.name} was raised")

    def disturb(self):
        clock, faults, chance, cluster = self.clock, self.faults, self.clock.chance, self.cluster
        if not (present := list(cluster.objects["deployments"])):
            return
        key = chance.choice(present)
        app, pods = self.apps[key], [pod for pod in cluster.pods_of(key) if pod.active]
        app.load = chance.choice((0, 0, 1, 2, 3, 5))
        clock.tell(key.name, "has a load of", app.load)
        if faults("priority changes"):
            app.claim = replace(app.claim, priority=chance.choice((0, 5, 10)))
            clock.tell(key.name, "has", app.claim)
            self._annotate(key)
        if faults("limit changes"):
            self._set_limit(chance.randint(0, 8))
        if pods and faults("pod is held"):
            cluster.working_until[chance.choice(pods).key] = clock.now + chance.uniform(1, 15)
        if pods and faults("pod dies"):
            self._added_by_others.append((clock.now + UNSEEN_S, app.size))
            cluster.terminate(chance.choice(pods))
        if faults("another writer raises the count"):
            clock.tell("someone raises", key.name)
            self._added_by_others.append((clock.now + UNSEEN_S, app.size))
            cluster.scale(key, cluster.objects["deployments"][key].replicas + 1)
        if faults("revision is deleted"):
            clock.tell(key.name, "is deleted")
            cluster.put("autoscalers", key, None)
            cluster.delete_deployment(key)
        if faults("controller crashes"):
            self._crash(chance.randrange(2))
        if faults("shard moves"):
            self._move(chance.choice(list(self.apps)))
        for controller in self.controllers:
            controller.changed(key)

    def check_settled(self):
        deployments, fail = self.cluster.objects["deployments"], self.clock.fail
        has = {key: deployment.replicas for key, deployment in deployments.items()}
        if (room := self.limit - sum(map(self.cluster.taken, self.apps))) < 0:
            fail(f"the limit is still exceeded, with {has}")
        for key, app in ((key, self.apps[key]) for key in has):
            if has[key] > app.want:
                fail(f"{key.name} keeps {has[key]} pods and wants {app.want}")
            if has[key] == app.want:
                continue
            self.counts["revisions left short"] += 1
            if app.size <= room:
                fail(f"room is left unused that a pod of {key.name} would fit, with {has}")
            lent = sum(
                max(has[other] - self.apps[other].config.spec.min_scale, 0) * self.apps[other].size
                for other in has
                if other != key
                and (self.apps[other].claim.priority < app.claim.priority or has[key] < app.config.spec.min_scale)
            )
            if app.size <= room + lent:
                fail(f"{key.name} waits for room that a lesser claim has, with {has}")

    def _check_limit(self, what):
        now = self.clock.now
        limit = max([self.limit, *(amount for until, amount in self._earlier_limits if now < until)])
        others = sum(amount for until, amount in self._added_by_others if now < until)
        if (taken := sum(map(self.cluster.taken, self.apps))) > limit + others:
            self.clock.fail(f"{what}, past the limit: {taken} of {limit}")

    def _set_limit(self, limit):
        self.clock.tell("the limit is", limit)
        self._earlier_limits.append((self.clock.now + UNSEEN_S, self.limit))
        self.limit = limit * UNIT
        self.defaults = SimpleNamespace(budgets={BUDGET: Budget(BUDGET, limit, ["*"], RESOURCE)}, profiles={})
        for controller in self.controllers:
            self.clock.after(self.clock.chance.random(), self._configure, controller)

    def _configure(self, controller):
        controller.configuration.defaults = self.defaults
        controller.budgets.all_changed()

    def _annotate(self, key):
        claim = self.apps[key].claim
        text = json.dumps({"name": claim.name, "priority": claim.priority, "weight": claim.weight})
        self.cluster.put("autoscalers", key, Autoscaler(key, key, {POLICY_KEY: f"budget: {text}"}))

    def _crash(self, place):
        crashed = self.controllers[place]
        self.clock.tell(crashed.name, "crashes")
        keys = sorted(crashed.keys)
        crashed.end()
        self.controllers[place] = Controller(self, f"{crashed.name}'", self.clock.chance.choice((0, 2)))
        for key in keys:
            self.clock.after(self.clock.chance.uniform(0, 5), self._take_up, key)

    def _move(self, key):
        for controller in self.controllers:
            if key in controller.keys:
                controller.lose(key, shard_of(key))
                self.clock.after(0.1 * self.clock.chance.random(), self._take_up, key)

    def _take_up(self, key):
        controller = self.clock.chance.choice(self.controllers)
        self.clock.tell(controller.name, "takes up", key.name)
        controller.gain(key)


def simulate(seed, faults=None, **safeguards):
    """Raises ViolationError if the limit is passed, or the shares do not settle as they should. Returns counts."""
    clock = Clock(seed)
    world = World(clock, Faults(clock, faults, RATES), **safeguards)
    while clock.now < FAULTY_S:
        world.disturb()
        clock.run_for(clock.chance.choice((0, 0.05, 1, 3, 6)))
    world.faults.stop()
    clock.run_for(CONVERGES_WITHIN_S)
    world.check_settled()
    version = world.cluster.version
    clock.run_for(STAYS_FOR_S)
    if world.cluster.version != version:
        clock.fail("something is still being written")
    return world.counts + Counter(world.faults.injected)
