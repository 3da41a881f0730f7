"""What is remembered of writes whose result is not known, and how a plan is held back for them."""

import pytest

from decider.removal.fence import LATEST_WRITE_S, after_writes, fenced
from decider.removal.state import STEADY, Plan, Removal, ScaleDownState, UnansweredWrites
from decider.removal.workload import Outcome, WriteResult
from tests.decider.removal_values import pod, workload

DONE, CONFLICT, REFUSED, UNKNOWN = WriteResult
A, NONE = frozenset("a"), frozenset()
PODS = workload([pod("a", has_lowest_cost=True), "b"])
CORDONED = ScaleDownState(cordons={"a": 10})


@pytest.mark.parametrize(
    ("lowered", "is_awaited", "victims"),
    [(None, True, NONE), (DONE, True, NONE), (CONFLICT, False, NONE), (UNKNOWN, False, A)],
)
def test_what_comes_of_a_lower_count(lowered, is_awaited, victims):
    state = ScaleDownState(removal=Removal(10, A, {}))
    state, unanswered = after_writes(state, UnansweredWrites(), Outcome(lowered=lowered), PODS, 11)
    assert (state.removal is not None, unanswered.victims) == (is_awaited, victims)


@pytest.mark.parametrize(
    ("before", "outcome", "after"),
    [
        (NONE, Outcome(fence=DONE), A),
        (NONE, Outcome(fence=UNKNOWN), NONE),
        (A, Outcome(), A),
        (A, Outcome(fence=DONE, lowered=UNKNOWN), NONE),
    ],
)
def test_a_fence_stands_until_the_next_lower_count(before, outcome, after):
    assert after_writes(CORDONED, UnansweredWrites(fenced=before), outcome, PODS, 11)[1].fenced == after


def held_back(plan, unanswered, *, outcome=None, lowest_cost=A, now=20):
    return fenced(
        plan, before=CORDONED, unanswered=unanswered, outcome=outcome, workload=PODS, lowest_cost=lowest_cost, now=now
    )


@pytest.mark.parametrize(
    ("asked", "fence", "written", "raises_as_fence"),
    [(1, None, None, False), (5, None, 5, False), (5, REFUSED, 5, False), (None, REFUSED, 3, True)],
)
def test_no_count_falls_while_an_earlier_one_may_take_a_pod_that_stays(asked, fence, written, raises_as_fence):
    plan = held_back(Plan(STEADY, replicas=asked), UnansweredWrites(victims=A), outcome=Outcome(fence=fence))
    assert (plan.replicas, plan.raises_as_fence) == (written, raises_as_fence)
    assert (plan.fence, plan.state.cordons) == (True, {"a": 10})


@pytest.mark.parametrize(("now", "cordons", "recheck_at"), [(28, {"a": 10}, 29), (29, {}, None)])
def test_a_pod_stays_cordoned_while_a_clearance_that_got_no_answer_could_last(now, cordons, recheck_at):
    unanswered = UnansweredWrites(costs={"a": ("1", 20 + LATEST_WRITE_S)})
    plan = held_back(Plan(STEADY), unanswered, lowest_cost=NONE, now=now)
    assert (plan.state.cordons, plan.recheck_at) == (cordons, recheck_at)


def test_a_cleared_pod_keeps_its_cost_and_is_looked_at_again():
    pods = workload([pod("a", has_lowest_cost=True, cleared_until=25), "b"])
    plan = fenced(
        Plan(STEADY),
        before=ScaleDownState(),
        unanswered=UnansweredWrites(),
        outcome=None,
        workload=pods,
        lowest_cost=A,
        now=20,
    )
    assert (plan.state.lowest_cost, plan.recheck_at) == (A, 21)
