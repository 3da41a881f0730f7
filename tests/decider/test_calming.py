"""Panic mode against pods that start slowly, or slow down under load: the real decider, and a fluid for requests."""

import numpy as np
import pytest

from autoscaler.plugins.panel import Panel
from autoscaler.plugins.seat import Question
from autoscaler.settings.keys import POLICY_KEY
from autoscaler.settings.resolve import Defaults, Subject, resolve
from decider.counting.table import TICK_S, Table
from podtide.testing import fleet, pod

DAMPED = "recommenders: [{use: window, damp: true}, {use: backlog, damp: true}]"


def simulate(policy, arrivals, *, start_s, service_s, limit):
    """Return the replicas and the waiting requests in each second. `service_s` gets the requests at each pod."""
    settings = resolve(Subject({POLICY_KEY: policy}, container_concurrency=limit), Defaults())
    assert not settings.faults
    table, panel = Table(), Panel(lambda: None)
    row, rows = table.add(settings.spec, 0), slice(0, 1)
    panel.seat(settings.policy)
    created, waiting, running, measured, history = [], 0.0, 0.0, None, []
    for now, arriving in enumerate(arrivals, start=1):
        ready = sum(now - at >= start_s for at in created)
        each_s = service_s(running / max(ready, 1))
        served = min(waiting + arriving, ready * limit / each_s)
        waiting, running, measured = waiting + arriving - served, served * each_s, each_s if served else measured
        facts = table.facts
        facts.ready[0], facts.replicas[0], facts.waiting[0], facts.running[0] = ready, len(created), waiting, running
        table.windows.record(rows, np.array([waiting + running]), now)
        if now % TICK_S == 0:
            table.tick(rows, now)
        table.note_backlog(rows, now)
        pods = (pod(str(n), age_s=now - at, ready=now - at >= start_s) for n, at in enumerate(created))
        load = table.load(row, now, service_time_s=measured, start_time_s=start_s if ready else None)
        table.advise(row, *panel.recommend(Question(fleet(*pods, now=now, load=load), now, now)))
        table.settle(rows, now)
        want = table.decision(row).want
        created = created[:want] + [now] * (want - len(created))
        history.append((want, waiting))
    return history


def test_damping_lowers_the_peak_of_a_slow_starter_and_still_clears_the_queue():
    burst = {"arrivals": [1000] + [0] * 99, "start_s": 25, "service_s": lambda _: 0.05, "limit": 1}
    plain, damped = simulate("{}", **burst), simulate(DAMPED, **burst)
    assert max(pods for pods, _ in plain) >= 1000
    assert max(pods for pods, _ in damped) <= 20
    assert damped[60][1] == 0


def test_damping_still_reaches_what_steady_load_needs():
    history = simulate(DAMPED, [200] * 600, start_s=25, service_s=lambda _: 0.5, limit=1)
    assert all(100 <= pods <= 150 and not waiting for pods, waiting in history[400:])


@pytest.mark.parametrize(("policy", "slowing_s"), [("{}", 0.02), (DAMPED, 0.03)])
def test_constant_load_settles_on_pods_that_slow_down_where_the_window_alone_swings(policy, slowing_s):
    def swing(policy):
        history = simulate(policy, [300] * 600, start_s=5, service_s=lambda load: 0.2 + slowing_s * load, limit=10)
        late = [pods for pods, _ in history[480:]]
        return max(late) - min(late)

    assert swing(policy) <= 1
    assert swing("recommenders: [window]") > 30
