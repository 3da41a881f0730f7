"""The order in which a pod is told, drained, read and let go."""

import pytest

from decider.removal.sequence import Progress, is_read_after, may_let_go
from decider.removal.state import Verdicts
from decider.removal.workload import QueueProxy
from tests.decider.removal_values import WORK, goal, pod


def advanced(read_at, *, hold=None, is_overdue=False, is_requested=True, now=20, **fields):
    """The pod was cordoned at 10, and has been drained since 15."""
    progress = Progress({"a": 15}, goal(cordons={"a": 10}), Verdicts(read_at=read_at), now)
    drained = pod("a", **{"drained_cordon_at": 10, **fields})
    return progress.advance(drained, hold=hold, is_overdue=is_overdue, is_requested=is_requested), progress


@pytest.mark.parametrize("is_requested", [True, False])
@pytest.mark.parametrize(
    ("read_at", "stopped_at", "waits_for"),
    [
        pytest.param(None, None, 15, id="no reading"),
        pytest.param(14, None, 15, id="after the cordon, but before the drain"),
        pytest.param(15, None, None, id="from the drain on"),
        pytest.param(14, 12, 15, id="after the acknowledgement, but before the drain"),
        pytest.param(16, 17, 17, id="after the drain, but before the acknowledgement"),
        pytest.param(17, 17, None, id="from the acknowledgement on"),
    ],
)
def test_only_a_reading_from_after_the_last_chance_of_work_counts(read_at, stopped_at, waits_for, is_requested):
    is_idle, progress = advanced(read_at, stopped_at=stopped_at, is_requested=is_requested)
    assert (is_idle, progress.read_after) == (waits_for is None, waits_for)


@pytest.mark.parametrize(
    ("but", "is_drained", "is_idle"),
    [
        pytest.param({"awaits_stop": True}, False, False, id="its app has not acknowledged"),
        pytest.param({"awaits_stop": True, "is_overdue": True}, True, True, id="max-hold ends the wait for the app"),
        pytest.param({"drained_cordon_at": 9}, False, False, id="only an earlier cordon is acknowledged"),
        pytest.param({"drained_cordon_at": 9, "is_overdue": True}, False, False, id="max-hold cuts no request off"),
        pytest.param({"hold": WORK}, True, False, id="held"),
        pytest.param({"hold": WORK, "is_requested": False}, False, False, id="a held victim is read again later"),
        pytest.param({"now": 31}, True, False, id="the reading has grown old"),
        pytest.param({"now": 31, "is_overdue": True}, True, True, id="max-hold ends the wait for a reading"),
    ],
)
def test_how_far_a_pod_comes(but, is_drained, is_idle):
    was_idle, progress = advanced(20, **but)
    assert (progress.cordons, "a" in progress.drained_at, was_idle) == ({"a": 10}, is_drained, is_idle)


def test_new_readings_are_asked_for_from_the_latest_drain():
    progress = Progress({"a": 17, "b": 15}, goal(cordons={"a": 10, "b": 10}), Verdicts(), 20)
    for name in "ab":
        progress.advance(pod(name, drained_cordon_at=10), hold=None, is_overdue=False, is_requested=True)
    assert progress.read_after == 17


@pytest.mark.parametrize(("now", "counts"), [(14, False), (15, True), (25, True), (25.1, False)])
def test_a_reading_counts_for_ten_seconds(now, counts):
    assert is_read_after(Verdicts(read_at=15), 15, now) == counts


@pytest.mark.parametrize(("marked_at", "may_go"), [(None, False), (19.1, False), (19, True), (10, True)])
def test_a_pod_goes_only_once_its_mark_has_settled(marked_at, may_go):
    assert may_let_go(pod("a", marked_cordoned_at=marked_at), 20) == may_go


@pytest.mark.parametrize("proxy", [QueueProxy(None, None), QueueProxy(19, None)])
def test_a_pod_is_not_drained_until_its_queue_proxy_has_shown_no_request(proxy):
    assert not advanced(20, queue_proxy=proxy)[1].drained_at
