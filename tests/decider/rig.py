"""One revision on the real engine, a second at a time, in a cluster that does at once what it is told."""

from dataclasses import replace

import numpy as np

from autoscaler.policy.plugins.instance import PluginSet
from autoscaler.policy.settings.engine_config import engine_config
from autoscaler.policy.settings.keys import POLICY_KEY
from autoscaler.policy.settings.resolve import Defaults, Subject, resolve
from decider import value
from decider.engine.adoption import adopt
from decider.engine.observation import Observation
from decider.engine.step import decide
from decider.load.table import LoadTable
from decider.removal.workload import DeletionRank, PodState, Workload
from podtide.testing import fleet, pod


def settings_of(policy="{}", catalog=None, concurrency=0, **spec):
    defaults = Defaults(catalog=catalog) if catalog else Defaults()
    settings = resolve(Subject({POLICY_KEY: policy}, concurrency), defaults)
    assert not settings.faults
    return replace(settings, spec=replace(settings.spec, **spec))


class Run:
    """The Deployment always has as many pods as the engine wants, so this tests the count alone.

    `start_s` is how long they take to be ready. With `lazy`, it steps only when the table or a change calls for it.
    """

    def __init__(self, replicas=1, *, policy="{}", start_s=0, lazy=False, settings=None, **spec):
        self.settings = settings or settings_of(policy, **{"target": 1, "total": 1, "slots": 1} | spec)
        self.config = engine_config(self.settings, self.settings.policy.entries)
        self.plugins = PluginSet(self.settings.policy.entries, lambda: None)
        self.table, self.now, self.start_s, self.lazy = LoadTable(), 0, start_s, lazy
        self.row = self.table.add(self.config.spec)
        self.created_at = [-1] * replicas
        self.proxied_since, self.service_time_s, self.steps, self.events = -1000, None, 0, []
        self.state = adopt(self.config.spec, Workload(replicas), now=0)
        self.why = self._inputs = None
        self.tick_s = 1

    @property
    def ready(self):
        return sum(self.now - at >= self.start_s for at in self.created_at)

    def seconds(self, count, load=0, waiting=0, running=0, *, reported=True):
        for _ in range(count):
            self.now += 1
            if reported and (load or self.ready):
                self.table.windows.record(self.table.all_rows, np.array([float(load)]), self.now)
            if self.now % self.tick_s == 0:
                self.table.tick(self.table.all_rows, self.now)
            inputs = self.ready, len(self.created_at), waiting, running, self.proxied_since
            if not self.lazy or waiting or inputs != self._inputs or self.table.due(self.now):
                self._inputs = inputs
                self.step(waiting, running)
        return self.why.want

    def zero_after(self):
        start = self.now
        while self.seconds(1):
            assert self.now < start + 1000
        return self.now - start

    def step(self, waiting=0, running=0):
        states = (
            PodState(str(n), str(n), DeletionRank.READY if ready else DeletionRank.UNREADY, at, ready, started=ready)
            for n, at in enumerate(self.created_at)
            for ready in [self.now - at >= self.start_s]
        )
        workload = Workload(len(self.created_at), tuple(states))
        load, answers = self.table.averages(self.row), self.plugins.answers
        observation = Observation(self.config, workload, load, answers, waiting, running, self.proxied_since)
        observation = value.replace(observation, service_time_s=self.service_time_s, start_time_s=self.start_s)
        result = decide(self.state, observation, self.now, self._ask)
        self.state, self.why, self.steps = result.state, result.explanation, self.steps + 1
        self.events += result.actions.events
        if result.actions.clear_windows:
            self.table.clear(self.row)
        self.table.expect(self.row, result.actions.next_change)
        want = self.why.want
        self.created_at = self.created_at[:want] + [self.now] * (want - len(self.created_at))
        # The pods that were to go have gone, so no scale-down is left to finish.
        self.state = forget_scale_down(self.state)

    def _ask(self, question):
        pods = (
            pod(each.name, age_s=self.now - each.created_at, ready=each.serving, started=each.started)
            for each in question.observation.workload.pods
        )
        load = question.load(
            self.table.windows.history(self.row, self.now),
            service_time_s=self.service_time_s,
            start_time_s=self.start_s if self.ready else None,
        )
        return self.plugins.ask(question, fleet(*pods, now=self.now, load=load), self.now)


def forget_scale_down(state):
    return value.replace(state, removals=None)
