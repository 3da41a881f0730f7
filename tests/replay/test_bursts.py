"""A burst gets the pods that shorten its wait, and no flood of them."""

import numpy as np
import pytest

from decider.counting.averages import TICK_S
from tests.replay.rig import requests, run

BURST = 100 + np.arange(1000) / 1000
BEFORE = {"untimed": [], "timed": [0], "warm": np.arange(0, 100, 0.5)}


@pytest.mark.parametrize("profile", ["default", "predictive"])
@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.parametrize("start_s", [1, 5, 30])
def test_short_requests_take_turns(profile, before, start_s):
    tally = run(requests([*BEFORE[before], *BURST], 0.13), profile, concurrency=1, start_s=start_s)
    assert tally.pods_created <= 150
    assert tally.wait_quantile_s(1) <= start_s + max(start_s / 4, 2.5)


def test_kpa_takes_the_queue_for_load():
    assert run(requests(BURST, 0.13), "kpa", concurrency=1).pods_created > 1000


def test_repeated_bursts_do_not_add_up():
    trace = requests(np.concatenate([BURST + 20 * each for each in range(8)]), 0.13)
    assert run(trace, concurrency=1).pods_created <= 150


@pytest.mark.parametrize("before", [[], [0]])
def test_ten_requests_get_ten_pods_at_once(before):
    assert run(requests([*before, *[200] * 10], 0.13), concurrency=1).wait_quantile_s(1) <= 5.25


@pytest.mark.parametrize(("before", "longest_s"), [([], 5 + TICK_S + 5), ([0], 5.25)])
def test_long_requests_get_a_pod_each(before, longest_s):
    assert run(requests([*before, *[300] * 200], 60), concurrency=1).wait_quantile_s(1) <= longest_s


def test_lasting_load_gets_its_pods():
    tally = run(requests(np.arange(0, 40, 1 / 250), 0.4), concurrency=1, warm_up_s=15)
    assert not tally.wait_seconds
