"""Holds on pods of which nothing can tell whether they are working."""

import pytest

from decider.plugins.combine import Hold
from decider.removal.doubts import MAY_HAVE_STARTED, next_doubted_since, with_doubts
from tests.decider.removal_values import DOUBT, WORK, pod, workload

STARTED, UNREAD, WAITING = pod("a"), pod("a", started=False, may_have_started=True), pod("a", started=False)


@pytest.mark.parametrize(
    ("state", "before", "about_every_pod", "is_protected", "after"),
    [
        pytest.param(STARTED, None, None, True, None, id="a pod that has been read"),
        pytest.param(UNREAD, None, None, True, MAY_HAVE_STARTED, id="a pod that may have started"),
        pytest.param(UNREAD, None, None, False, None, id="with no policy that could see its work"),
        pytest.param(UNREAD, WORK, None, True, WORK, id="a guard's hold stands"),
        pytest.param(STARTED, None, "broken", False, Hold("broken", is_doubt=True), id="a broken policy"),
        pytest.param(STARTED, WORK, "broken", True, Hold("it has a job; broken"), id="work is no mere doubt"),
        pytest.param(UNREAD, None, "broken", False, MAY_HAVE_STARTED, id="a broken policy may have had a guard"),
        pytest.param(WAITING, None, "broken", True, None, id="a pod that cannot have started"),
    ],
)
def test_a_pods_hold(state, before, about_every_pod, is_protected, after):
    holds = {"a": before} if before else {}
    holds = with_doubts(holds, workload([state]), about_every_pod=about_every_pod, is_protected=is_protected)
    assert holds.get("a") == after


def test_a_doubts_time_runs_only_while_the_pod_is_awaited_and_no_work_shows():
    holds = {"old": DOUBT, "new": DOUBT, "working": WORK, "staying": DOUBT}
    before = dict.fromkeys(("old", "working", "staying", "free"), 5)
    awaited = ("old", "new", "working", "free")
    assert next_doubted_since(before, holds, awaited=awaited, now=9) == {"old": 5, "new": 9}
