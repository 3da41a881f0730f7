"""Replay leaves out steps that have only one outcome. Its figures must be those of taking them."""

import numpy as np
import pytest

from autoscaler.tools.replay.revision import Revision
from tests.replay.rig import minutes, requests, run

SETTINGS = [
    {},
    {"window": "8s"},
    {"target-burst-capacity": "0"},
    {"target-burst-capacity": "-1"},
    {"scale-down-delay": "20s"},
    {"scale-to-zero-pod-retention-period": "31s"},
    {"activation-scale": "2"},
    {"metric": "rps", "target": "2"},
]


def traces():
    chance = np.random.default_rng(3)
    # Gaps of just over a window bring requests while the last pod is on its way out.
    gaps = np.concatenate((chance.uniform(0, 90, 10), chance.uniform(64, 70, 20), np.full(20, 180)))
    yield requests(np.cumsum(gaps), 0.7), {}
    yield requests(np.repeat(np.cumsum(gaps[::10]), 3), 4), {"concurrency": 1, "start_s": 3}
    yield minutes([6500, 0, 0, 0] * 2, 0.05), {}


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("policy", ["kpa", "default", "predictive"])
def test_figures_are_the_same(monkeypatch, policy, settings):
    def figures():
        tallies = (run(trace, policy, settings, **options) for trace, options in traces())
        return [(each.pod_seconds, each.pods_created, each.cold_starts, each.waits) for each in tallies]

    quick = figures()
    for shortcut in ("_only_activates", "_only_removes"):
        monkeypatch.setattr(Revision, shortcut, lambda *arguments: False)
    assert figures() == quick


def test_a_lone_request_takes_two_steps(monkeypatch):
    steps, step = [], Revision._step
    monkeypatch.setattr(Revision, "_step", lambda *arguments: steps.append(1) or step(*arguments))
    assert run(requests(np.arange(1, 51) * 300.3), "kpa").cold_starts == 50
    assert len(steps) <= 2 * 50 + 5
