"""Which readings and answers can be relied on, and the holds and costs that they come to."""

import pytest

from decider.counting.averages import Averages
from decider.counting.spec import Spec
from decider.engine.config import Config, PolicyEntry
from decider.engine.freshness import failure_of, is_unsure, read_at
from decider.engine.observation import Answer, Observation
from decider.engine.verdicts import costs_of, holds_of
from decider.plugins.kinds import Doubt, HoldAll, Kind, Recommendation
from tests.decider.removal_values import pod, workload

NOW = 100
GUARD = PolicyEntry("guard", Kind.GUARD)


def observed(pods, entry=GUARD, value=None, **config):
    return Observation(Config(Spec(), (entry,), **config), workload(pods), Averages(NOW), (Answer(value),))


@pytest.mark.parametrize(
    ("fields", "said", "reason", "is_doubt"),
    [
        ({"metrics_at": 90}, None, None, None),
        ({"started": False}, None, None, None),
        ({}, None, "it has not been read yet", True),
        ({"metrics_at": 89}, None, "it was last read over 10s ago", True),
        ({"metrics_at": 99, "metrics_failure": "gave no answer"}, None, "it gave no answer", True),
        ({}, Doubt("no such metric"), "it has not been read yet", True),
        ({}, "a job", "guard: a job; it has not been read yet", False),
    ],
)
def test_a_pod_whose_metrics_are_not_known_is_held(fields, said, reason, is_doubt):
    hold = holds_of(observed([pod("a", **fields)], value={"a": said}, acts_on_metrics=True), NOW).get("a")
    assert (hold and hold.reason, hold and hold.is_doubt) == (reason, is_doubt)


@pytest.mark.parametrize(
    ("said", "held"),
    [
        (dict.fromkeys("abc", "a job"), "ab"),
        ({"b": "a job"}, "b"),
        (dict.fromkeys("abc", Doubt("no such metric")), "a"),
        (HoldAll("a migration"), "ab"),
    ],
)
def test_a_guard_holds_only_the_pods_that_it_judges(said, held):
    pods = [pod("a", guards={0: True}), pod("b", guards={0: False}), pod("c", guards={1: True})]
    assert holds_of(observed(pods, value=said), NOW).keys() == set(held)


@pytest.mark.parametrize(("named", "shadow", "is_first"), [("b", False, True), ("b", True, False), ("z", False, False)])
def test_a_recommender_may_name_the_first_pod_to_go(named, shadow, is_first):
    entry = PolicyEntry("sizer", Kind.RECOMMENDER, shadow=shadow)
    costs = costs_of(observed("ab", entry, Recommendation(1, "it says so", remove_first=named)))
    assert (costs["b"] < costs["a"]) == is_first


@pytest.mark.parametrize(("times", "oldest"), [((95, 92), 92), ((95, None), None), ((), NOW)])
def test_readings_are_as_old_as_the_oldest_of_a_started_pod(times, oldest):
    pods = [pod("new", started=False), *(pod(f"at {at}", metrics_at=at) for at in times)]
    assert read_at(observed(pods, acts_on_metrics=True), NOW) == oldest


@pytest.mark.parametrize(
    ("answer", "has_failed", "unsure_if_remote", "unsure_if_local"),
    [
        pytest.param(Answer(), False, True, True, id="never asked"),
        pytest.param(Answer(asked_at=99, failure="raised"), True, True, True, id="failed"),
        pytest.param(Answer(asked_at=90, answered_at=95), False, False, False, id="just in time"),
        pytest.param(Answer(asked_at=90, answered_at=96), True, True, False, id="answered late"),
        pytest.param(Answer(asked_at=89, answered_at=90), False, True, False, id="old"),
        pytest.param(Answer(asked_at=92, pending_since=98), False, False, False, id="asked again"),
        pytest.param(Answer(asked_at=92, pending_since=95), False, True, False, id="past the call's deadline"),
        pytest.param(Answer(asked_at=92, pending_since=94), True, True, False, id="kept waiting"),
    ],
)
def test_whether_a_plugins_answer_can_be_relied_on(answer, has_failed, unsure_if_remote, unsure_if_local):
    remote, local = (PolicyEntry("sizer", Kind.RECOMMENDER, remote=remote) for remote in (True, False))
    assert bool(failure_of(answer, NOW)) == has_failed
    assert (is_unsure(remote, answer, NOW), is_unsure(local, answer, NOW)) == (unsure_if_remote, unsure_if_local)
