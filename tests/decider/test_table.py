"""Bounds, the backlog and the steps to zero, a second at a time."""

import math

import numpy as np
import pytest

from decider.counting.lifecycle import Phase
from decider.counting.spec import Spec
from decider.counting.table import Table


class Run:
    """One revision whose pods start and stop at once, unless they are `stuck`."""

    def __init__(self, replicas=1, *, stuck=False, **spec):
        self.table, self.now, self.stuck = Table(), 0, stuck
        self.row = self.table.add(Spec(**{"target": 1, "total": 1, "slots": 1} | spec), 0, replicas=replicas)
        self.table.facts.proxied_since[self.row] = -1000

    @property
    def decision(self):
        return self.table.decision(self.row)

    def seconds(self, count, load=0, waiting=0, *, reported=True):
        table, rows = self.table, self.table.all_rows
        for _ in range(count):
            self.now += 1
            table.facts.ready[rows] = 0 if self.stuck else table.facts.replicas[rows]
            table.facts.waiting[rows] = waiting
            if reported and (load or table.facts.ready[self.row]):
                table.windows.record(rows, np.array([float(load)]), self.now)
            table.tick(rows, self.now)
            table.note_backlog(rows, self.now)
            table.settle(rows, self.now)
            table.facts.replicas[rows] = self.decision.want
        return self.decision.want

    def zero_after(self):
        start = self.now
        while self.seconds(1):
            assert self.now < start + 1000
        return self.now - start


@pytest.mark.parametrize(
    ("spec", "proxied_since", "seconds"),
    [
        pytest.param({}, -1000, 60, id="one window after the last request"),
        pytest.param({}, 160, 90, id="the grace period counts from when the activator came in"),
        pytest.param({"retention_s": 45}, -1000, 105, id="retention follows the window"),
        pytest.param({"retention_s": 45, "reachable": False}, -1000, 60, id="an unrouted revision is not retained"),
        pytest.param({"scale_down_delay_s": 20}, -1000, 78, id="the delay ends on a two-second slot"),
        pytest.param({"min_scale": 2, "reachable": False}, -1000, 60, id="an unrouted revision has no floor"),
    ],
)
def test_time_to_zero(spec, proxied_since, seconds):
    run = Run(**spec)
    run.seconds(100, load=1)
    run.table.facts.proxied_since[run.row] = proxied_since
    assert run.zero_after() == seconds
    assert (run.decision.phase, run.decision.timed_out) == (Phase.INACTIVE, False)


def test_no_step_to_zero_without_an_activator_in_the_path():
    run = Run()
    run.table.facts.proxied_since[run.row] = math.inf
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
    run = Run(3, stuck=True, initial_scale=3)
    assert (run.seconds(700), run.decision.initialized) == (3, False)
    run.stuck = False
    assert (run.seconds(5), run.decision.initialized) == (1, True)


def test_initial_scale_zero_is_initialized_at_once():
    run = Run(0, initial_scale=0)
    assert (run.seconds(1), run.decision.initialized, run.decision.phase) == (0, True, Phase.INACTIVE)


def test_a_pod_that_never_starts_times_out():
    run = Run(stuck=True)
    assert (run.seconds(630), run.decision.phase) == (1, Phase.ACTIVATING)
    assert (run.seconds(1), run.decision.timed_out, run.decision.initialized) == (0, True, False)
    assert (run.seconds(1, waiting=1), run.decision.timed_out) == (1, False)


def test_no_data_means_hold():
    run = Run()
    assert run.seconds(200, load=5) == 5
    assert {run.seconds(1, reported=False) for _ in range(200)} == {5}


def test_a_recommender_that_cannot_answer_holds_but_lets_the_count_rise():
    run = Run()
    run.seconds(100, load=5)
    run.table.advise(run.row, hold=True)
    assert run.seconds(200) == 5
    assert run.seconds(100, load=8) == 8


@pytest.mark.parametrize(("uses_backlog", "pods"), [(True, 5), (False, 1)])
def test_a_backlog_counts_before_any_load_is_recorded(uses_backlog, pods):
    run = Run(0, initial_scale=0, slots=2, uses_backlog=uses_backlog)
    assert run.seconds(1, waiting=10) == pods
    assert run.seconds(59) == pods
    assert run.zero_after() < 5


def test_a_release_skips_the_window_and_retention_but_not_a_floor():
    run = Run(retention_s=600)
    run.seconds(10, load=1)
    run.table.advise(run.row, 1, release=True)
    assert run.seconds(5) == 1
    run.table.advise(run.row, release=True)
    assert run.seconds(1, load=1) == 1
    assert run.seconds(1) == 0
    run.table.advise(run.row)
    assert run.seconds(1) == 0


@pytest.mark.parametrize(("burst", "pods", "serve"), [(211, 2, False), (211, 3, True), (0, 1, True), (-1, 9, False)])
def test_the_activator_leaves_the_path_with_enough_spare_capacity(burst, pods, serve):
    run = Run(pods, min_scale=pods, target=70, total=100, target_burst_capacity=burst)
    run.seconds(10, load=5)
    assert run.decision.serve == serve


def test_a_row_that_has_stood_spare_starts_afresh():
    table = Table()
    table.remove(table.add(Spec(), 0))
    table.settle(table.all_rows, 1)
    row = table.add(Spec(initial_scale=3), 2, replicas=3)
    table.settle(table.all_rows, 2)
    assert (table.decision(row).want, table.decision(row).initialized) == (3, False)
