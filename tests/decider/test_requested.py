"""Evictions, detached pods, drain calls and replacements, as the engine decides on them."""

import pytest

from decider.plugins.kinds import Pin
from decider.removal.requested import CLEAR
from decider.removal.sequence import AFTER_CLEARANCE_S, CLEARANCE_S
from decider.removal.serving import NO_DISRUPTION_ALLOWED, NO_REPLACEMENT
from decider.removal.state import Stage
from decider.removal.workload import DeletionRank, Requester
from tests.decider.removal_rig import Revision
from tests.decider.rig import Run


def with_a_cleared_pod():
    revision = Revision("ab")
    revision.request("a")
    revision.seconds(2)
    assert revision.cleared == {"a": revision.now + CLEARANCE_S}
    return revision


def test_pods_are_evicted_in_the_order_asked_as_far_as_their_disruption_budget_allows():
    revision = Revision("abc")
    revision.request("b", disruptions=1)
    revision.now += 1
    revision.request("a", disruptions=1)
    revision.seconds(5)
    assert (revision.cordoned, revision.reason("b"), revision.reason("a")) == ({"b"}, CLEAR, NO_DISRUPTION_ALLOWED)
    revision.remove("b")
    revision.seconds(2)
    assert list(revision.cleared) == ["a"]


def test_a_pod_over_its_disruption_budget_keeps_serving():
    revision = Revision("ab")
    revision.request("a", disruptions=0)
    revision.seconds(5)
    assert (revision.cordoned, revision.reason("a")) == (set(), NO_DISRUPTION_ALLOWED)
    revision.request("a")
    revision.seconds(2)
    assert revision.reason("a") == CLEAR


def test_the_last_pod_serves_until_its_replacement_does_even_past_max_scale():
    revision = Revision("a", max_scale=1)
    revision.request("a")
    revision.seconds(5)
    assert (revision.actions.replicas, revision.cordoned, revision.reason("a")) == (2, set(), NO_REPLACEMENT)
    revision.replicas = 2
    revision.change("b")
    revision.seconds(2)
    assert list(revision.cleared) == ["a"]
    revision.remove("a")
    revision.seconds(1)
    assert revision.why.want == 1


@pytest.mark.parametrize("requester", [Requester.EVICTION, Requester.RECREATE])
@pytest.mark.parametrize("rolling", [True, False])
def test_the_last_pod_waits_for_no_replacement_where_none_may_run_beside_it(requester, rolling):
    revision = Revision("a")
    revision.deployment = {"recreates": True, "may_surge": False, "rolling": rolling}
    revision.request("a", requester)
    revision.seconds(3)
    assert (revision.reason("a"), revision.why.want) == (CLEAR, 1)


@pytest.mark.parametrize(
    ("recorded", "recreates"), [(Requester.RECREATE, False), (Requester.RECREATE, True), (Requester.EVICTION, True)]
)
def test_a_victim_serves_again_when_its_replica_set_insists_on_the_other_pod(recorded, recreates):
    revision = Revision("ab")
    revision.deployment = {"recreates": recreates}
    revision.asked_for, revision.holds = 1, {"a": "busy", "b": "busy"}
    revision.seconds(20)
    assert revision.cordoned == {"a"}
    revision.replicas, revision.holds = 1, {}
    revision.request("b", recorded)
    revision.seconds(3)
    assert (revision.cordoned, revision.reason("b")) == ({"b"}, CLEAR)


@pytest.mark.parametrize("requester", Requester)
@pytest.mark.parametrize(("hold", "cordoned"), [(Pin("busy"), set()), ("busy", {"a"})])
def test_a_pinned_pod_keeps_serving_and_a_held_one_is_cordoned(requester, hold, cordoned):
    revision = Revision("ab")
    revision.holds = {"a": hold}
    revision.request("a", requester)
    revision.seconds(20)
    assert (revision.cordoned, revision.reason("a")) == (cordoned, "guard: busy")
    assert not revision.cleared
    assert not revision.actions.delete


@pytest.mark.parametrize("hold", ["busy", Pin("busy")])
def test_max_hold_ends_the_wait(hold):
    revision = Revision("ab", max_hold_s=20, tells_apps=True)
    revision.holds = {"a": hold}
    revision.request("a", Requester.DETACHED)
    revision.seconds(20)
    assert not revision.actions.delete
    revision.seconds(2)
    assert revision.actions.delete == {"a"}


def test_a_clearance_is_renewed_every_other_second():
    revision = with_a_cleared_pod()
    first = revision.cleared["a"]
    revision.seconds(1)
    assert revision.cleared == {"a": first}
    revision.seconds(1)
    assert revision.cleared == {"a": first + 2}


def test_a_cordon_outlasts_the_clearance_of_an_eviction_that_was_given_up():
    revision = with_a_cleared_pod()
    revision.requests.clear()
    revision.seconds(int(CLEARANCE_S + AFTER_CLEARANCE_S) - 1)
    assert (revision.cordoned, revision.cleared) == ({"a"}, {})
    revision.seconds(1)
    assert not revision.cordoned
    assert not revision.actions.removal_statuses


def test_a_new_controller_keeps_a_marked_pod_cordoned_for_as_long_as_it_may_be_cleared():
    revision = with_a_cleared_pod()
    revision.requests.clear()
    revision.seconds(4)
    revision.restart()
    revision.seconds(int(CLEARANCE_S + AFTER_CLEARANCE_S) - 1)
    assert revision.cordoned == {"a"}
    revision.seconds(1)
    assert not revision.cordoned


def test_an_activator_that_links_up_has_to_acknowledge_the_cordon_again():
    revision = with_a_cleared_pod()
    revision.cordons_kept_since = revision.now
    revision.seconds(1)
    assert (revision.cordoned, revision.cleared) == ({"a"}, {})
    revision.seconds(1)
    assert list(revision.cleared) == ["a"]


def test_a_scale_down_that_is_given_up_keeps_its_victim_cordoned_while_it_is_cleared():
    revision = Revision("ab")
    revision.asked_for = 1
    while not revision.pods["a"].has_lowest_cost:
        revision.seconds(1)
        assert revision.now < 30
    revision.change("a", cleared_until=revision.now + CLEARANCE_S)
    revision.asked_for = 2
    revision.seconds(int(CLEARANCE_S + AFTER_CLEARANCE_S) - 1)
    assert revision.cordoned == revision.actions.lowest_cost == {"a"}
    revision.seconds(2)
    assert not revision.cordoned
    assert not revision.actions.lowest_cost


def test_a_worker_stays_until_it_has_acknowledged_the_call_to_stop():
    revision = Revision("ab", tells_apps=True)
    revision.request("a", Requester.DETACHED)
    revision.seconds(400)
    assert (revision.cordoned, revision.actions.delete) == ({"a"}, set())
    revision.change("a", drain_failure="took no connection")
    revision.seconds(1)
    assert "has not acknowledged the drain call" in revision.why.held["a"].reason
    revision.change("a", drain_failure=None, awaits_stop=False, stopped_at=revision.now)
    revision.seconds(1)
    assert revision.actions.delete == {"a"}


def test_an_only_pod_that_turns_unready_gets_a_second_one_while_requests_wait():
    revision = Revision("a")
    revision.change("a", rank=DeletionRank.UNREADY, serving=False, fell_unready=True)
    revision.seconds(10)
    assert revision.why.want == 1
    revision.waiting = 1
    revision.seconds(1)
    assert revision.actions.replicas == 2


@pytest.mark.parametrize("asked_for", [0, 1, 2])
@pytest.mark.parametrize("but", [None, "a pod is held", "there is no webhook", "it is not stalled"])
def test_a_rollout_is_lowered_only_while_it_is_stalled_and_no_work_is_at_stake(asked_for, but):
    revision = Revision("ab")
    revision.asked_for, revision.replicas, revision.has_webhook = asked_for, 3, but != "there is no webhook"
    revision.holds = {"a": "busy"} if but == "a pod is held" else {}
    revision.deployment = {"rolling": True, "pods_refused": but != "it is not stalled", "template_refused": True}
    for _ in range(30):
        revision.seconds(1)
        assert revision.actions.replicas is None or not but
    assert revision.actions.replicas == (None if but else max(asked_for, 1))
    assert (revision.why.want, revision.why.stage) == (asked_for, Stage.ROLLOUT)


@pytest.mark.parametrize("lazy", [False, True])
def test_the_initial_scale_is_kept_for_the_scale_down_delay(lazy):
    run = Run(0, initial_scale=3, scale_down_delay_s=30, stable_window_s=6, start_s=5, lazy=lazy)
    assert [run.seconds(1) for _ in range(34)] == [3] * 34
    assert run.seconds(6) < 3


def test_a_rollout_that_crashes_and_may_not_surge_keeps_a_pod_of_the_version_that_works():
    revision = Revision("abc")
    revision.change("c", serving=False, is_stuck=True)
    revision.asked_for, revision.deployment = 1, {"rolling": True, "may_surge": False}
    revision.seconds(30)
    assert revision.actions.replicas == 2


def test_a_step_follows_at_once_only_when_the_count_or_the_readings_have_to_change():
    revision, waits_s = Revision("ab"), []
    revision.holds = {"a": "it has a job"}
    revision.request("a")
    for _ in range(5):
        revision.seconds(1)
        waits_s.append(revision.actions.recheck_at - revision.now)
    # The pod needs a replacement from the first step on.
    assert waits_s == [0, 1, 1, 1, 1]
