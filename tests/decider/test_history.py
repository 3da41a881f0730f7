"""What a pod's earlier records add to its latest."""

import pytest

from decider.removal.drain_calls import Calls
from decider.removal.history import History, remember, with_history
from decider.removal.workload import DeletionRank, Hook, PodFacts
from tests.decider.removal_values import pod, workload

HOOK = Hook(8081, "/drain")
UNREADY = {"serving": False, "rank": DeletionRank.UNREADY}
READY = {}, PodFacts()
FELL_UNREADY = UNREADY | {"fell_unready": True}, PodFacts()
SILENT = UNREADY, PodFacts(is_up=False)
RESTARTED = UNREADY, PodFacts(is_up=False, app_instance="2")
CRASHED = UNREADY | {"is_failing": True}, PodFacts(running=False, is_up=False)
PENDING = UNREADY | {"rank": DeletionRank.PENDING}, PodFacts(running=False, is_up=False)
UNSCHEDULED = UNREADY | {"rank": DeletionRank.UNSCHEDULED}, PENDING[1]


def after(records, drain_hook=None, history=None):
    """`records` has the pod's fields and facts, by time. The pod was made at 10, and its progress deadline is 600 s."""
    for now, (fields, facts) in records.items():
        latest = workload([pod("a", created_at=10, **fields)], facts={"a": facts})
        history = remember(history, latest, now)
    return with_history(latest, history, drain_hook=drain_hook, progress_deadline_s=600, now=now).pods[0]


@pytest.mark.parametrize(
    ("records", "started", "may_have_started"),
    [
        pytest.param({10: READY}, True, False, id="ready"),
        pytest.param({10: READY, 99: SILENT}, True, False, id="once up"),
        pytest.param({10: READY, 11: CRASHED}, False, False, id="crashed"),
        pytest.param({10: UNSCHEDULED}, False, False, id="on no node"),
        pytest.param({10: PENDING, 609: PENDING}, False, True, id="the node may be ahead of the API server"),
        pytest.param({10: PENDING, 610: PENDING}, False, False, id="until the progress deadline"),
        pytest.param({10: UNSCHEDULED, 99: PENDING, 698: PENDING}, False, True, id="from when it had a node"),
        pytest.param({10: SILENT, 39: SILENT}, False, True, id="running and silent"),
        pytest.param({10: SILENT, 40: SILENT}, False, False, id="for half a minute"),
        pytest.param({10: SILENT, 99: RESTARTED}, False, True, id="which a restart begins again"),
    ],
)
def test_whether_the_app_has_started(records, started, may_have_started):
    state = after(records)
    assert (state.started, state.may_have_started) == (started, may_have_started)


@pytest.mark.parametrize(
    ("records", "is_starting", "is_stuck"),
    [
        pytest.param({609: PENDING}, True, False, id="on its way"),
        pytest.param({610: PENDING}, False, True, id="past the progress deadline"),
        pytest.param({11: CRASHED}, False, True, id="failing"),
        pytest.param({700: READY}, False, False, id="serving"),
        pytest.param({10: READY, 700: SILENT}, False, False, id="was seen to serve"),
        pytest.param({700: FELL_UNREADY}, False, False, id="served under an earlier controller"),
        pytest.param({10: READY, 11: CRASHED}, False, True, id="served, and now fails"),
    ],
)
def test_whether_the_pod_is_on_its_way(records, is_starting, is_stuck):
    state = after(records)
    assert (state.is_starting, state.is_stuck) == (is_starting, is_stuck)


@pytest.mark.parametrize(
    ("record", "hook", "awaits_stop"),
    [(READY, HOOK, True), (SILENT, HOOK, True), (PENDING, HOOK, False), (READY, None, False)],
)
def test_a_running_app_has_to_acknowledge_the_drain_call(record, hook, awaits_stop):
    assert after({10: record}, hook).awaits_stop == awaits_stop


@pytest.mark.parametrize(
    ("calls", "record", "started", "awaits_stop", "failure"),
    [
        pytest.param(Calls(app_instance="", stopped_at=5), SILENT, True, False, None, id="acknowledged"),
        pytest.param(Calls(app_instance="", stopped_at=5), RESTARTED, True, True, None, id="by an earlier run"),
        pytest.param(Calls(failure="refused", failed_at=5), READY, True, True, "refused", id="refused"),
        pytest.param(Calls(failure="refused", failed_at=5), SILENT, False, False, "refused", id="never up"),
    ],
)
def test_what_a_drain_call_shows(calls, record, started, awaits_stop, failure):
    state = after({10: record}, HOOK, History(calls={"a": calls}))
    assert (state.started, state.awaits_stop, state.drain_failure) == (started, awaits_stop, failure)


def test_the_last_change_of_any_cost_is_remembered():
    history, times = None, []
    for now, has_cost in enumerate((False, True, True, False)):
        history = remember(history, workload([pod("a", has_lowest_cost=has_cost)], facts={"a": PodFacts()}), now)
        times.append(history.costs_changed_at)
    assert times == [None, 1, 1, 3]
