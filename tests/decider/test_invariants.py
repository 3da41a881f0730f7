"""The decider and the planner, against a ReplicaSet that is as awkward as the rules allow, in seeded random worlds."""

import random
from dataclasses import replace

import numpy as np
import pytest

from decider.counting.spec import Spec
from decider.counting.table import Table
from decider.plugins.combine import Hold
from decider.removal.planner import Descent, Situation, plan
from decider.removal.victims import Candidate, Standing


class World:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.least = self.chance.choice((0, 0, 2))
        self.most = self.chance.choice((2, 5, 9))
        self.table, self.descent = Table(), Descent()
        spec = Spec(1, 1, 1, stable_window_s=6, panic_window_s=1, min_scale=self.least, max_scale=self.most, grace_s=2)
        self.table.add(spec, 0, replicas=1)
        self.table.facts.proxied_since[0] = 0
        self.now, self.load, self.replicas, self.pods, self.made, self.removed = 0, 0, 1, {}, 0, 0
        self.reconcile()

    def disturb(self):
        chance = self.chance
        pod = chance.choice([*self.pods.values(), None])
        match chance.randrange(14):
            case 0:
                self.load = chance.choice((0, 0, 1, 3, 12))
            case 1 | 2 if pod and pod.standing >= Standing.UNREADY:
                self.change(pod.uid, hold=Hold("busy", pinned=chance.random() < 0.2))
            case 3 | 4 if pod:
                self.change(pod.uid, hold=None)
            case 5 if pod and pod.standing is Standing.READY:
                self.change(pod.uid, standing=Standing.UNREADY)
            case 6 if pod and chance.random() < 0.2:
                del self.pods[pod.uid]
            case 7 if chance.random() < 0.3:
                # A restart: only the marks are left to go by.
                self.descent = Descent(cordons={uid: self.now for uid, each in self.pods.items() if each.marked})
            case 8 if pod:
                self.change(pod.uid, cost=chance.random())

    def second(self):
        self.now += 1
        table, rows, chance = self.table, slice(0, 1), self.chance
        for uid, pod in self.pods.items():
            standing = Standing.READY if chance.random() < 0.3 else pod.standing
            self.change(
                uid, standing=standing, drained=uid in self.descent.cordons and (pod.drained or chance.random() < 0.5)
            )
        ready = sum(
            pod.standing is Standing.READY and uid not in self.descent.cordons for uid, pod in self.pods.items()
        )
        facts = table.facts
        facts.ready[0], facts.replicas[0], facts.running[0], facts.waiting[0] = (
            ready,
            self.replicas,
            min(self.load, ready),
            max(self.load - ready, 0),
        )
        table.windows.record(rows, np.array([float(self.load)]), self.now)
        table.tick(rows, self.now)
        table.note_backlog(rows, self.now)
        table.settle(rows, self.now)
        want = table.decision(0).want
        made = plan(self.descent, Situation(want, self.replicas, tuple(self.pods.values()), True, self.now), self.now)
        assert self.least <= want <= self.most
        self.descent = made.descent
        for uid in self.pods:
            self.change(uid, marked=uid in made.marks)
        if made.replicas is not None and chance.random() < 0.2:
            # The write met a conflict.
            self.descent = replace(made.descent, removal=None)
        elif made.replicas is not None:
            assert made.replicas >= self.least
            assert made.replicas <= self.most or made.replicas < self.replicas
            assert made.replicas or not (self.load or any(pod.hold for pod in self.pods.values()))
            self.replicas = made.replicas
        self.reconcile()

    def reconcile(self):
        while len(self.pods) < self.replicas:
            self.made += 1
            uid = str(self.made)
            self.pods[uid] = Candidate(uid, uid, Standing.PENDING, self.now)
        # On a tie it takes a held pod, if it can.
        order = sorted(self.pods.values(), key=lambda pod: (pod.standing, not pod.marked, pod.hold is None))
        for pod in order[: len(order) - self.replicas]:
            assert pod.hold is None
            assert pod.drained
            del self.pods[pod.uid]
            self.removed += 1

    def change(self, uid, **fields):
        self.pods[uid] = replace(self.pods[uid], **fields)


@pytest.mark.parametrize("seed", range(25))
def test_bounds_holds_and_demand_are_respected_and_a_surplus_goes_in_the_end(seed):
    world = World(seed)
    for _ in range(400):
        world.disturb()
        world.second()
    world.load = 0
    for uid in world.pods:
        world.change(uid, hold=None)
    for _ in range(90):
        world.second()
    assert len(world.pods) == world.replicas == world.least
    assert world.removed or world.least == world.most
