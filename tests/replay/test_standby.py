import pytest

from tests.replay.rig import minutes, requests, run

OPEN, CLOSED = "standby: {for: 10m}", "standby: {for: 10m, wake: {port: 8081}}"


def test_a_woken_pod_is_no_cold_start_and_its_standby_time_is_apart():
    trace = requests([10, 400])
    plain, tally = run(trace), run(trace, OPEN, {"max-scale": "1"})
    assert (plain.cold_starts, plain.standby_seconds, plain.pods_woken) == (2, 0, 0)
    assert (tally.cold_starts, tally.pods_created, tally.pods_woken, tally.wait_seconds) == (1, 1, 1, 5)
    assert tally.pod_seconds == pytest.approx(plain.pod_seconds - 5, abs=8)
    # The pod lives from the first request until the replay ends, a window and a grace period after the last.
    assert tally.pod_seconds + tally.standby_seconds == pytest.approx(390 + 90, abs=2)
    assert tally.standby_chart.sum() == pytest.approx(390 - plain.pod_seconds / 2, abs=5)


def test_a_standby_pod_goes_when_its_time_has_passed():
    tally = run(requests([10, 4000]), OPEN, {"max-scale": "1"})
    assert (tally.cold_starts, tally.pods_woken) == (2, 0)
    assert tally.standby_seconds == pytest.approx(600 + 30, abs=15)


@pytest.mark.parametrize(
    ("policy", "wake_s", "wait_s"), [(OPEN, None, 0), (CLOSED, None, 1), (CLOSED, 3, 3), (OPEN, 0.4, 0.4)]
)
def test_a_request_waits_for_a_closed_pod_to_wake(policy, wake_s, wait_s):
    tally = run(requests([10, 400.5]), policy, wake_s=wake_s, warm_up_s=300)
    assert (tally.cold_starts, tally.pods_woken) == (0, 1)
    assert tally.wait_seconds == pytest.approx(wait_s)


def test_a_burst_takes_the_reserve_at_once():
    tally = run(requests([100] * 10, 2), "standby: {pods: 10, for: always}", concurrency=1)
    assert (tally.cold_starts, tally.wait_seconds, tally.pods_woken) == (0, 0, 10)


def test_a_reserve_is_kept_under_load():
    tally = run(minutes([30] * 60, 0.1), "standby: {pods: 2}", warm_up_s=600)
    assert tally.standby_seconds == pytest.approx(2 * tally.pod_seconds, rel=0.02)


def test_heavy_traffic_finds_the_standby_pod_too():
    trace = minutes([20_000, *[0] * 5, 20_000], 0.01)
    plain, tally = (run(trace, policy, warm_up_s=200) for policy in ("default", OPEN))
    assert plain.cold_starts > 1000
    assert (tally.cold_starts, tally.wait_seconds, tally.pods_woken) == (0, 0, 1)


@pytest.mark.parametrize("policy", [OPEN, CLOSED, f"recommenders: [window, backlog, forecast]\n{OPEN}"])
def test_skipping_ticks_changes_little(policy):
    trace = requests([10, 30, 300, 301, 301.2, 700, 765, 1100, 2500])
    quick, slow = (run(trace, policy, concurrency=1, skips_ticks=skips) for skips in (True, False))
    assert quick.cold_starts == slow.cold_starts
    assert quick.pod_seconds == pytest.approx(slow.pod_seconds, rel=0.03)
    assert quick.standby_seconds == pytest.approx(slow.standby_seconds, rel=0.03)


def test_a_forecast_asks_for_standby_pods_only_if_the_policy_has_them():
    trace, forecast = (
        minutes([1, *[0] * 9] * 30, 0.5),
        "recommenders: [window, backlog, {use: forecast, standby: true}]",
    )
    plain, without, tally = (
        run(trace, policy, warm_up_s=3 * 3600)
        for policy in ("predictive", forecast, f"{forecast}\nstandby: {{for: 2s}}")
    )
    assert (without.pod_seconds, without.cold_starts) == (plain.pod_seconds, plain.cold_starts)
    assert (tally.cold_starts, tally.pods_woken) == (0, tally.requests)
    assert tally.pod_seconds < plain.pod_seconds / 2
    assert 0 < tally.standby_seconds < 70 * tally.requests
