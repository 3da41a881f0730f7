"""The count while a scale-down cannot choose its victims: after a lower count, in a rollout, or in doubt."""

import pytest

from decider.removal.planner import plan
from decider.removal.state import PLUGIN_FAILING, POLICY_UNREADABLE, Removal, ScaleDownState, Stage, Verdicts
from decider.removal.workload import DeletionRank, RemovalRequest, Requester
from decider.value import replace
from tests.decider.removal_values import evicted, goal, pod, workload

NOW = 100
LOWERED = ScaleDownState(cordons={"a": 80}, removal=Removal(90, frozenset("a"), {name: name for name in "abc"}))
STUCK = pod("new", serving=False, is_stuck=True)


def planned(pods, state=None, in_doubt=None, now=NOW, **fields):
    return plan(state or ScaleDownState(), pods, goal(**fields), Verdicts(read_at=now, in_doubt=in_doubt), now)


@pytest.mark.parametrize(
    ("deployment", "given", "replicas"),
    [
        pytest.param({}, {}, None, id="the surplus is about to be detached"),
        pytest.param({}, {"want": 4}, 2, id="and only the rest is added"),
        pytest.param({}, {"is_protected": False}, 3, id="no policy"),
        pytest.param({}, {"has_webhook": False}, 3, id="no webhook"),
        pytest.param({"recreates": True}, {}, 3, id="Recreate"),
        pytest.param({}, {"state": LOWERED, "now": 95}, 3, id="our own lower count"),
    ],
)
def test_pods_that_another_writers_count_will_detach_are_not_made_again(deployment, given, replicas):
    assert planned(workload("abc", replicas=1, **deployment), **{"want": 3, **given}).replicas == replicas


@pytest.mark.parametrize("lowest_cost", [frozenset("a"), frozenset()])
def test_a_lower_count_is_taken_for_ours_if_some_pod_has_our_cost(lowest_cost):
    removal = planned(workload("ab", replicas=1), with_lowest_cost=lowest_cost).state.removal
    assert (removal and removal.victims) == (lowest_cost or None)


@pytest.mark.parametrize(("now", "stage"), [(99, Stage.REMOVING), (100, Stage.STEADY)])
def test_a_lower_count_that_was_undone_is_waited_for_ten_seconds(now, stage):
    result = planned(workload("abc"), LOWERED, now=now, want=3)
    assert (result.stage, result.recheck_at) == (stage, None if stage is Stage.STEADY else now + 0.5)


def test_a_pod_for_the_next_round_keeps_its_cordon_and_its_reading():
    state = replace(LOWERED, began_at=80, cordons={"a": 80, "b": 80})
    result = planned(workload("bc"), state, cordons={"b": 80})
    assert (result.state.began_at, result.state.cordons, result.state.removal) == (80, {"b": 80}, None)


@pytest.mark.parametrize(
    ("asked", "cordons"),
    [(RemovalRequest("b", Requester.RECREATE, 95), {}), (evicted("b"), {"a": 80})],
)
def test_a_victim_serves_again_only_if_the_replica_set_itself_wants_another_pod(asked, cordons):
    assert planned(workload("abc", asked, replicas=2), LOWERED, now=95).state.cordons == cordons


@pytest.mark.parametrize(
    ("new", "may_surge", "is_reclaimed", "replicas"),
    [
        (STUCK, True, False, 1),
        (STUCK, False, False, 2),
        (STUCK, False, True, 1),
        (pod("new", serving=False, is_stuck=True, rank=DeletionRank.UNSCHEDULED), False, False, 1),
    ],
)
def test_a_stalled_rollout_with_no_surge_keeps_a_pod_that_works(new, may_surge, is_reclaimed, replicas):
    pods = workload(["a", "b", new], rolling=True, may_surge=may_surge)
    result = planned(pods, is_reclaimed=is_reclaimed)
    assert (result.replicas, result.recheck_at) == (replicas, NOW + 1)


@pytest.mark.parametrize(
    ("in_doubt", "stage", "recheck_at"),
    [(PLUGIN_FAILING, Stage.PLUGIN_FAILED, NOW + 1), (POLICY_UNREADABLE, Stage.POLICY_UNREADABLE, None)],
)
def test_a_failed_plugin_is_asked_again_and_an_unreadable_policy_waits_for_an_edit(in_doubt, stage, recheck_at):
    result = planned(workload("ab"), in_doubt=in_doubt)
    assert (result.stage, result.replicas, result.recheck_at) == (stage, None, recheck_at)


@pytest.mark.parametrize(("costs_changed_at", "replicas"), [(None, None), (99.5, None), (99, 1)])
def test_a_cost_from_an_earlier_round_settles_from_when_it_was_written(costs_changed_at, replicas):
    pods = workload([pod("a", drained_cordon_at=80), "b"], costs_changed_at=costs_changed_at)
    state = ScaleDownState(began_at=80, cordons={"a": 80}, lowest_cost=frozenset("a"))
    assert planned(pods, state, with_lowest_cost=frozenset("a"), cordons={"a": 80}).replicas == replicas


def test_a_victim_that_did_not_go_waits_for_its_cost_to_settle_again():
    pods, victims = workload([pod("a", drained_cordon_at=80), "b", "c"]), frozenset("a")
    state = replace(LOWERED, lowest_cost=victims, chosen_at=85)
    result = planned(pods, state, want=2, with_lowest_cost=victims, cordons={"a": 80})
    assert (result.stage, result.replicas) == (Stage.WRITING, None)
