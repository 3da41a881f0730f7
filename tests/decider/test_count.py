"""Bounds, the backlog and the steps to zero, a second at a time."""

import math

import pytest

from autoscaler.policy.plugins.catalog import built_in_plugins, describe
from decider.counting.desired import REQUESTS
from decider.counting.lifecycle import Desired, Lifecycle, Phase, next_lifecycle
from decider.counting.spec import Spec
from decider.engine.count import NO_SIGNAL
from decider.engine.events import PanicChanged
from podtide import Recommendation, recommender
from tests.decider.rig import Run, settings_of

NEVER = math.inf


def advised(**spec):
    """A run with one more recommender, which says whatever `run.advice` is."""

    @recommender
    def adviser(fleet):
        return run.advice

    catalog = {**built_in_plugins(), "adviser": describe(adviser, "test")}
    run = Run(settings=settings_of("recommenders: [window, adviser]", catalog, target=1, total=1, slots=1, **spec))
    run.advice = None
    return run


@pytest.mark.parametrize(
    ("spec", "proxied_since", "seconds"),
    [
        pytest.param({}, -1000, 60, id="one window after the last request"),
        pytest.param({}, 160, 90, id="the grace period counts from when the activator came in"),
        pytest.param({"retention_s": 45}, -1000, 105, id="retention follows the window"),
        pytest.param({"retention_s": 45, "reachable": False}, -1000, 60, id="an unrouted revision is not retained"),
        pytest.param({"scale_down_delay_s": 20}, -1000, 78, id="the delay ends on a two-second tick"),
        pytest.param({"min_scale": 2, "reachable": False}, -1000, 60, id="an unrouted revision has no floor"),
    ],
)
def test_time_to_zero(spec, proxied_since, seconds):
    run = Run(**spec)
    run.seconds(100, load=1)
    run.proxied_since = proxied_since
    assert run.zero_after() == seconds
    assert (run.state.lifecycle.phase, run.state.lifecycle.timed_out) == (Phase.INACTIVE, False)


def test_no_step_to_zero_without_an_activator_in_the_path():
    run = Run()
    run.proxied_since = None
    assert run.seconds(300) == 1


@pytest.mark.parametrize(
    ("spec", "load", "pods"),
    [
        ({"min_scale": 3}, 0, 3),
        ({"max_scale": 4}, 50, 4),
        ({"scale_to_zero": False}, 0, 1),
        ({"activation_scale": 3}, 0.1, 3),
    ],
)
def test_bounds(spec, load, pods):
    assert Run(**spec).seconds(200, load) == pods


def test_initial_scale_is_a_floor_until_it_is_reached():
    run = Run(3, start_s=NEVER, initial_scale=3)
    assert (run.seconds(700), run.state.lifecycle.initialized) == (3, False)
    run.start_s = 0
    assert (run.seconds(5), run.state.lifecycle.initialized) == (1, True)


def test_initial_scale_zero_is_initialized_at_once():
    run = Run(0, initial_scale=0)
    assert (run.seconds(1), run.state.lifecycle.initialized, run.state.lifecycle.phase) == (0, True, Phase.INACTIVE)


def test_a_pod_that_never_starts_times_out():
    run = Run(start_s=NEVER)
    assert (run.seconds(630), run.state.lifecycle.phase) == (1, Phase.ACTIVATING)
    assert (run.seconds(1), run.state.lifecycle.timed_out, run.state.lifecycle.initialized) == (0, True, False)
    assert (run.seconds(1, waiting=1), run.state.lifecycle.timed_out) == (1, False)


def test_no_data_means_hold():
    run = Run()
    assert run.seconds(200, load=5) == 5
    assert {run.seconds(1, reported=False) for _ in range(200)} == {5}


def test_a_recommender_that_cannot_answer_holds_but_lets_the_count_rise():
    run = advised()
    run.seconds(100, load=5)
    run.advice = Recommendation(0, "unsure", hold=True)
    assert run.seconds(200) == 5
    assert run.seconds(100, load=8) == 8


def test_a_hold_applies_in_the_step_that_makes_an_inactive_revision_active():
    asked = Desired(1, REQUESTS, hold=NO_SIGNAL, release=False, max_scale=NEVER)
    life, *count = next_lifecycle(
        Lifecycle(Phase.INACTIVE, 0, initialized=True), Spec(), asked, ready=3, replicas=3, proxied_since=0, now=10
    )
    assert (life.phase, count) == (Phase.ACTIVE, [3, NO_SIGNAL])


@pytest.mark.parametrize(("policy", "pods"), [("{}", 5), ("recommenders: [window]", 1)])
def test_a_backlog_counts_before_any_load_is_recorded(policy, pods):
    run = Run(0, initial_scale=0, slots=2, policy=policy)
    assert run.seconds(1, waiting=10) == pods
    assert run.seconds(59) == pods
    assert run.zero_after() < 5


def test_a_release_skips_the_window_and_retention_but_not_a_floor():
    run = advised(retention_s=600)
    run.seconds(10, load=1)
    run.advice = Recommendation(1, "a floor", release=True)
    assert run.seconds(5) == 1
    run.advice = Recommendation(0, "none", release=True)
    assert run.seconds(1, load=1) == 1
    assert run.seconds(1) == 0
    run.advice = None
    assert run.seconds(1) == 0


@pytest.mark.parametrize(("burst", "pods", "serve"), [(211, 2, False), (211, 3, True), (0, 1, True), (-1, 9, False)])
def test_the_activator_leaves_the_path_with_enough_spare_capacity(burst, pods, serve):
    run = Run(pods, min_scale=pods, target=70, total=100, target_burst_capacity=burst)
    run.seconds(10, load=5)
    assert run.why.serve == serve


def test_a_recommenders_ceiling_binds_the_others_but_not_min_scale():
    run = advised(min_scale=3)
    run.advice = Recommendation(0, "full", at_most=4)
    assert (run.seconds(20, load=9), run.why.cause.name) == (4, "ceiling")
    run.advice = Recommendation(0, "full", at_most=1)
    assert run.seconds(2, load=9) == 3


def test_a_tuned_window_does_not_stick_at_the_activation_scale():
    run = Run(policy="recommenders: [{use: window, max-scale-up-rate: 100}]", activation_scale=3)
    assert (run.seconds(100, load=0.1), run.seconds(100)) == (3, 0)


def test_panic_and_its_end_are_announced_once():
    run = Run()
    run.seconds(10, load=9)
    run.seconds(100, load=1)
    assert run.events == [PanicChanged(True), PanicChanged(False)]


def test_max_hold_ends_the_wait_for_open_requests_with_no_route():
    run = Run(policy="max-hold: 20s", reachable=False)
    assert (run.seconds(20, load=1, running=1), run.seconds(1, load=1, running=1)) == (1, 0)
    assert run.seconds(1, load=1, waiting=1) == 1


def test_a_row_that_has_stood_spare_starts_afresh():
    run = Run()
    run.seconds(5, load=9)
    table = run.table
    table.remove(run.row)
    table.tick(table.all_rows, 6)
    assert table.due(10**9) == []
    assert (table.add(Spec()), table.averages(run.row).has_data) == (run.row, False)
