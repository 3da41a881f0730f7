"""Two ways to do less work, each of which has to give the same decisions as doing all of it."""

import random

import pytest

from autoscaler.policy.plugins.entry import Entry
from decider.counting.spec import ACTIVATION_MARGIN_S
from tests.decider.rig import Run

SEEDS = range(30)


def random_spec(chance):
    choices = {
        "target": (1, 2.5),
        "total": (3, 10),
        "stable_window_s": (6, 20),
        "panic_window_s": (1, 3),
        "max_scale_up_rate": (1.5, 1000),
        "activation_scale": (0, 0, 3),
        "scale_down_delay_s": (0, 0, 9),
        "target_burst_capacity": (-1, 0, 5),
        "min_scale": (0, 0, 2),
        "max_scale": (6, 50),
        "initial_scale": (1, 3),
        "retention_s": (0, 15),
        "progress_deadline_s": (8 - ACTIVATION_MARGIN_S, 600),
        "weighted": (False, False, True),
    }
    return {name: chance.choice(values) for name, values in choices.items()} | {"start_s": chance.choice((0, 3, 12))}


def decisions(run, seed):
    chance, history = random.Random(seed), []
    while len(history) < 300:
        load, reported = chance.choice((0, 0, 0, 0.3, 2, 7, 30)), chance.random() < 0.9
        for _ in range(chance.choice((1, 4, 15, 40))):
            waiting = max(int(load) - 3 * run.ready, 0)
            run.seconds(1, load, waiting, reported=reported)
            history.append((run.now, run.why.want, run.why.cause.name, run.why.serve, run.state.lifecycle))
    return history


@pytest.mark.parametrize("seed", SEEDS)
def test_stepping_only_when_due_equals_stepping_every_second(seed):
    spec = random_spec(random.Random(seed))
    lazy, eager = Run(lazy=True, **spec), Run(**spec)
    assert decisions(lazy, seed) == decisions(eager, seed)
    assert lazy.steps < eager.steps


def test_an_idle_revision_needs_no_step():
    run = Run(lazy=True)
    run.seconds(300)
    steps = run.steps
    assert (run.seconds(1000), run.steps) == (0, steps)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_shortcut_equals_the_plain_call(seed, monkeypatch):
    spec = random_spec(random.Random(seed))
    short = Run(**spec)
    monkeypatch.setattr(Entry, "uses_shortcut", False)
    called = Run(**spec)
    assert (len(short.config.recommenders), len(called.config.recommenders)) == (0, 2)
    assert decisions(short, seed) == decisions(called, seed)
