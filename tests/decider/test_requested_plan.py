"""One step of a requested removal: its clearance or deletion, the age of its hold, and its replacement."""

import pytest

from decider.removal.requested import RequestedState, plan_requested
from decider.removal.state import Verdicts
from tests.decider.removal_values import DOUBT, PIN, WORK, detached, evicted, goal, pod, starting, workload

NOW = 1000
DRAINED = pod("a", drained_cordon_at=10, marked_cordoned_at=10)
CORDONED = {"cordons": {"a": 10}}
INSISTED_ON = evicted("a", disruptions=0, has_min_available=True)
STUCK = pod("new", serving=False, is_stuck=True)


def planned(pods, hold=None, before=None, **fields):
    verdicts = Verdicts(holds={"a": hold} if hold else {}, read_at=NOW)
    return plan_requested(before or RequestedState(), pods, goal(**fields), verdicts, scaling_down=(), now=NOW)


@pytest.mark.parametrize(
    ("state", "asked", "hold", "cleared_until", "is_deleted"),
    [
        pytest.param(DRAINED, evicted("a"), None, NOW + 6, False, id="an evicted pod is cleared"),
        pytest.param(DRAINED, evicted("a", is_paused=True), None, None, False, id="only while someone tries"),
        pytest.param(DRAINED, detached("a"), None, None, True, id="a detached pod is deleted"),
        pytest.param(DRAINED, detached("a"), WORK, None, False, id="not while it is held"),
        pytest.param(pod("a", drained_cordon_at=10), detached("a"), None, None, False, id="nor before it is marked"),
        pytest.param(pod("a", drained_cordon_at=10), evicted("a"), None, None, False, id="nor is it cleared then"),
    ],
)
def test_how_a_pod_is_let_go(state, asked, hold, cleared_until, is_deleted):
    plan = planned(workload([state, "b"], asked), hold, **CORDONED)
    assert (plan.statuses["a"].cleared_until, "a" in plan.delete) == (cleared_until, is_deleted)
    assert (plan.statuses["a"].cordoned, "a" in plan.state.idle) == (True, hold is None)


def test_a_held_pod_is_drained_all_the_same():
    assert planned(workload([DRAINED, "b"], evicted("a")), WORK, **CORDONED).state.drained_at == {"a": NOW}


@pytest.mark.parametrize(("marked_at", "cordons"), [(10, {"a": 10}), (None, {})])
def test_a_detached_pod_that_is_wanted_again_stays_cordoned_until_its_mark_is_off(marked_at, cordons):
    plan = planned(workload([pod("a", marked_cordoned_at=marked_at)], detached("a")), kept={"a"}, **CORDONED)
    assert (plan.state.cordons, plan.statuses["a"].cordoned, plan.delete) == (cordons, False, set())


HELD_BEFORE = RequestedState(judged=frozenset("a"), held_since={"a": 500}, told_since={"a": 500})
FREE_BEFORE = RequestedState(judged=frozenset("a"))
EVICTED = workload([DRAINED, "b"], evicted("a", held_since=400))
BLOCKED = workload("ab", evicted("a", disruptions=0))
NEXT = workload(["a", "b", starting("c")], evicted("a", disruptions=0, has_min_available=True))


@pytest.mark.parametrize(
    ("pods", "hold", "before", "given", "held_since"),
    [
        pytest.param(EVICTED, WORK, HELD_BEFORE, CORDONED, 500, id="runs on"),
        pytest.param(EVICTED, None, HELD_BEFORE, CORDONED, None, id="ends at a break"),
        pytest.param(EVICTED, WORK, FREE_BEFORE, CORDONED, NOW, id="begins again after one"),
        pytest.param(EVICTED, WORK, None, CORDONED, 400, id="comes from an earlier controller"),
        pytest.param(EVICTED, None, HELD_BEFORE, {}, 500, id="covers the drain"),
        pytest.param(EVICTED, PIN, HELD_BEFORE, {}, 500, id="covers a pin"),
        pytest.param(workload("a", detached("a")), WORK, HELD_BEFORE, {"kept": {"a"}}, None, id="not while wanted"),
        pytest.param(BLOCKED, WORK, None, {"tells_apps": True}, None, id="not before the pod's turn"),
        pytest.param(NEXT, WORK, None, {}, None, id="not while it takes new work"),
        pytest.param(NEXT, WORK, None, {"tells_apps": True}, NOW, id="but once its app is told"),
    ],
)
def test_the_age_of_a_hold(pods, hold, before, given, held_since):
    plan = planned(pods, hold, before, **given)
    assert (plan.statuses["a"].held_since, plan.state.held_since.get("a")) == (held_since, held_since)


@pytest.mark.parametrize(("ceiling_s", "free_at"), [(3600, 960), (120, 990), (2, NOW)])
def test_a_pod_that_is_not_held_says_so_each_minute_or_four_times_within_the_ceiling(ceiling_s, free_at):
    assert planned(BLOCKED, ceiling_s=ceiling_s).statuses["a"].free_at == free_at


@pytest.mark.parametrize(
    ("given", "is_overdue"),
    [({"max_hold_s": 501}, False), ({"max_hold_s": 500}, True), ({"doubts_ended": {"a"}}, True)],
)
def test_max_hold_and_the_ceiling_end_a_hold(given, is_overdue):
    plan = planned(EVICTED, DOUBT, HELD_BEFORE, **CORDONED, **given)
    assert (plan.held, plan.overdue) == (({}, {"a": DOUBT}) if is_overdue else ({"a": DOUBT}, {}))
    assert bool(plan.statuses["a"].cleared_until) == is_overdue


@pytest.mark.parametrize(
    ("pods", "hold", "is_replaced"),
    [
        pytest.param(EVICTED, None, False, id="idle"),
        pytest.param(EVICTED, WORK, True, id="finishing its work"),
        pytest.param(EVICTED, PIN, False, id="pinned"),
        pytest.param(workload("ab", detached("a")), WORK, False, id="its ReplicaSet sees to a detached pod"),
        pytest.param(workload([pod("a", started=False), "b"], evicted("a")), DOUBT, False, id="not started"),
        pytest.param(workload("a", evicted("a")), WORK, True, id="the last pod"),
        pytest.param(workload("a", evicted("a")), DOUBT, True, id="the last pod, in doubt"),
        pytest.param(BLOCKED, WORK, False, id="not before its turn"),
        pytest.param(NEXT, None, True, id="minAvailable insists"),
    ],
)
def test_whether_an_evicted_pod_gets_a_replacement_while_it_waits(pods, hold, is_replaced):
    assert ("a" in planned(pods, hold).state.replaced) == is_replaced


@pytest.mark.parametrize(
    ("pods", "hold", "had_failed", "has_failed"),
    [
        pytest.param(workload(["a", starting("new")], evicted("a")), None, False, False, id="on its way"),
        pytest.param(workload(["a", STUCK], evicted("a")), None, False, True, id="stuck"),
        pytest.param(workload(["a", STUCK], evicted("a")), WORK, False, False, id="the pod cannot go anyway"),
        pytest.param(workload(["a", STUCK], INSISTED_ON), None, False, False, id="minAvailable insists on one"),
        pytest.param(workload("a", evicted("a")), None, True, True, id="is not tried again"),
        pytest.param(workload("a", evicted("a", is_paused=True)), None, True, False, id="until the eviction is over"),
    ],
)
def test_whether_a_replacement_has_failed(pods, hold, had_failed, has_failed):
    assert planned(pods, hold, RequestedState(replacement_failed=had_failed)).state.replacement_failed == has_failed


LAST = workload("a", evicted("a", told_since=400))


@pytest.mark.parametrize(
    ("hold", "before", "tells_apps", "told_since"),
    [
        pytest.param(WORK, None, False, None, id="not while requests give it more work"),
        pytest.param(WORK, None, True, 400, id="from when an earlier controller told its app"),
        pytest.param(WORK, FREE_BEFORE, True, NOW, id="but not after a break"),
        pytest.param(DOUBT, None, False, 400, id="a doubt"),
        pytest.param(PIN, None, False, 400, id="a pin"),
    ],
)
def test_from_when_max_hold_runs_for_a_pod_that_serves(hold, before, tells_apps, told_since):
    assert planned(LAST, hold, before, tells_apps=tells_apps).statuses["a"].told_since == told_since


@pytest.mark.parametrize(
    ("pods", "before", "is_told", "resume_at"),
    [
        pytest.param(BLOCKED, {}, False, {}, id="never told"),
        pytest.param(BLOCKED, {"told": {"a"}}, True, {"a": NOW + 5}, id="told until just now"),
        pytest.param(BLOCKED, {"told": {"a"}, "resume_at": {"a": NOW}}, False, {"a": NOW}, id="still blocked"),
        pytest.param(NEXT, {"resume_at": {"a": NOW}}, True, {}, id="its turn is coming again"),
    ],
)
def test_an_app_resumes_only_once_its_disruption_budget_has_blocked_it_for_a_while(pods, before, is_told, resume_at):
    state = planned(pods, before=RequestedState(**before)).state
    assert ("a" in state.told, state.resume_at) == (is_told, resume_at)
