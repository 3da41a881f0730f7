"""Panic mode against pods that start slowly, or slow down under load: the real engine, and a fluid for requests."""

import math

import pytest

from tests.decider.rig import Run, settings_of

DAMPED = "recommenders: [{use: window, damp: true}, {use: backlog, damp: true}]"


def simulate(policy, arrivals, *, start_s, service_s, limit):
    """Return the replicas and the waiting requests in each second. `service_s` gets the requests at each pod."""
    run = Run(0, settings=settings_of(policy, concurrency=limit), start_s=start_s)
    run.tick_s, waiting, running, history = 2, 0.0, 0.0, []
    for arriving in arrivals:
        ready = sum(run.now + 1 - at >= start_s for at in run.created_at)
        each_s = service_s(running / max(ready, 1))
        served = min(waiting + arriving, ready * limit / each_s)
        waiting, running = waiting + arriving - served, served * each_s
        run.service_time_s = each_s if served else run.service_time_s
        history.append((run.seconds(1, waiting + running, math.ceil(waiting), running), waiting))
    return history


def test_damping_lowers_the_peak_of_a_slow_starter_and_still_clears_the_queue():
    burst = {"arrivals": [1000] + [0] * 99, "start_s": 25, "service_s": lambda _: 0.05, "limit": 1}
    plain, damped = simulate("recommenders: [window]", **burst), simulate(DAMPED, **burst)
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
