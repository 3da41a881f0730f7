import numpy as np
import pytest

from autoscaler.tools.replay import arrivals
from tests.replay.rig import minutes, requests, run


def test_one_request_waits_for_a_pod_which_stays_for_a_window():
    tally = run(requests([10]), "kpa")
    assert (tally.requests, tally.cold_starts, tally.pods_created, tally.wait_quantile_s(0.99)) == (1, 1, 1, 5)
    assert 5 + 60 < tally.pod_seconds < 5 + 60 + 5


def test_retention_floors_and_the_warm_up():
    trace = requests([0, 300, 1000])
    assert run(trace).cold_starts == 3
    assert run(trace, settings={"scale-to-zero-pod-retention-period": "5m"}).cold_starts == 2
    floor = run(trace, settings={"min-scale": "2"}, warm_up_s=200)
    assert (floor.requests, floor.cold_starts, floor.pods_created) == (2, 0, 0)
    assert floor.pod_seconds >= 2 * 800


def test_requests_queue_at_the_concurrency_limit():
    tally = run(requests([0] * 4, 10), settings={"max-scale": "2"}, concurrency=1)
    assert tally.waits == {5: 2, 15: 2}


def test_plugins_decide_here_too():
    trace = requests([7300, 20_000])
    assert run(trace, "recommenders: [window, {use: schedule, start: '02:00', end: '03:00', pods: 1}]").cold_starts == 1
    assert run(requests([0, 590, 1400]), "guards: [{use: min-age, age: 10m}]").cold_starts == 2
    assert run(trace, "guards: [{use: metric-above, metric: m}]").pod_seconds == run(trace).pod_seconds


def test_a_busy_victim_is_counted_and_drains_and_least_busy_avoids_it():
    trace = requests([0, 0, 0, 0.1], 10)
    trace.services[0].durations[3] = 200
    settings = {"window": "6s", "target-utilization-percentage": "100"}
    blind = run(trace, "scorers: [newest]", settings, concurrency=1)
    careful = run(trace, "default", settings, concurrency=1)
    assert (blind.busy_pods_removed, careful.busy_pods_removed) == (1, 0)
    assert blind.pod_seconds > careful.pod_seconds + 150


@pytest.mark.parametrize("policy", ["kpa", "default", "predictive"])
@pytest.mark.parametrize(
    ("settings", "concurrency"),
    [
        ({}, 0),
        ({"window": "20s"}, 2),
        ({"scale-down-delay": "90s", "scale-to-zero-pod-retention-period": "40s", "target": "3"}, 0),
        ({"metric": "rps", "target": "1", "target-burst-capacity": "0"}, 0),
    ],
    ids=str,
)
def test_skipping_ticks_changes_next_to_nothing(policy, settings, concurrency):
    chance = np.random.default_rng(1)
    trace = requests(
        [
            start + offset
            for start in chance.random(14) * 3000
            for offset in chance.random(chance.choice((1, 4, 40))) * 9
        ],
        1.5,
    )
    quick, full = (run(trace, policy, settings, concurrency=concurrency, skips_ticks=skips) for skips in (True, False))
    assert quick.pod_seconds == pytest.approx(full.pod_seconds, rel=0.03)
    assert quick.cold_starts == pytest.approx(full.cold_starts, abs=1)


@pytest.mark.parametrize("spread", ["random", "even", "start"])
def test_a_flow_agrees_with_its_single_requests(monkeypatch, spread):
    trace, options = minutes([1500] * 5 + [0] * 5 + [600] * 5 + [3000] * 5, 0.5), {"concurrency": 10, "spread": spread}
    flow, every_tick = run(trace, "kpa", **options), run(trace, "kpa", **options, skips_ticks=False)
    monkeypatch.setattr(arrivals, "HEAVY", 10**9)
    single = run(trace, "kpa", **options)
    assert flow.requests == single.requests == 25_500
    assert flow.pod_seconds == pytest.approx(every_tick.pod_seconds, rel=0.03)
    assert flow.pod_seconds == pytest.approx(single.pod_seconds, rel=0.15)
    assert flow.cold_starts == pytest.approx(single.cold_starts, rel=0.3)


def test_a_billion_requests_are_not_expanded():
    tally = run(minutes([10**8] * 10, 0.001))
    assert tally.requests == 10**9


def test_the_seed_decides_the_arrivals():
    trace = minutes([1, 0, 1, 1, 0, 2, 1, 1] * 5, 0.5)
    first, again, other = (run(trace, seed=seed).pod_seconds for seed in (1, 1, 2))
    assert first == again != other


def test_the_latency_recommender_is_ready_for_load_that_comes_back():
    chance, seconds = np.random.default_rng(0), np.arange(1500)
    rates = np.where((seconds < 400) | (seconds > 1300), 10, 3)
    times = np.repeat(seconds, chance.poisson(rates))
    trace = requests(times + chance.random(len(times)), 3)
    tally = run(trace, "recommenders: [{use: latency, under: 1s}]", concurrency=4, start_s=30, warm_up_s=300)
    assert tally.wait_quantile_s(0.99) <= 1
    # The higher load keeps 7.5 pods busy.
    assert tally.pod_seconds < 13 * 1200


def test_the_latency_recommender_meets_an_objective_that_kpa_misses():
    trace, options = minutes([120] * 10 + [*range(120, 600, 40)] + [600] * 10, 1), {"concurrency": 1, "warm_up_s": 300}
    ours, stock = (run(trace, each, **options) for each in ("recommenders: [{use: latency, under: 0.2s}]", "kpa"))
    assert ours.wait_quantile_s(0.99) <= 0.2 < stock.wait_quantile_s(0.99)
