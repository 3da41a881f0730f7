"""A revision whose pods do not start yields its budget, and tries again with back-off."""

import pytest

from decider.engine.stalls import next_stall
from tests.decider.removal_values import workload

SHORT, CONTENT = workload("ab", replicas=5), workload("ab")


def after(workloads, deadline_s=60):
    """The pods that the revision has its priority for, and when that changes. `workloads` is by time."""
    stall = None
    for now, each in workloads.items():
        stall = next_stall(stall, each, progress_deadline_s=deadline_s, now=now)
    return stall and (stall.runnable(), stall.changes_at(deadline_s))


FAILED = {10: SHORT, 70: SHORT}


@pytest.mark.parametrize(
    ("workloads", "outcome"),
    [
        pytest.param({10: CONTENT}, None, id="every pod serves"),
        pytest.param({10: SHORT, 69: SHORT}, (None, 70), id="within the progress deadline"),
        pytest.param({10: SHORT, 69: CONTENT}, None, id="the count falls in time"),
        pytest.param({10: SHORT, 69: workload("abc", replicas=5)}, (None, 129), id="each new pod is progress"),
        pytest.param({10: SHORT, 69: workload("a", replicas=5)}, (None, 70), id="a lost pod is none"),
        pytest.param(FAILED, (2, 130), id="yields at the deadline"),
        pytest.param(FAILED | {129: CONTENT}, (2, 130), id="for as long again"),
        pytest.param(FAILED | {130: CONTENT}, (3, None), id="and may then try one more"),
        pytest.param(FAILED | {140: SHORT}, (3, 200), id="which has a deadline of its own"),
        pytest.param(FAILED | {140: SHORT, 200: SHORT}, (2, 320), id="a second failure doubles the wait"),
        pytest.param(FAILED | {140: workload("abc")}, None, id="a pod that starts ends it"),
        pytest.param(FAILED | {71: workload("ab", replicas=5, template="2")}, (None, 131), id="so does a new template"),
    ],
)
def test_a_stall(workloads, outcome):
    assert after(workloads) == outcome


@pytest.mark.parametrize(("deadline_s", "yield_s"), [(60, 3600), (7200, 7200)])
def test_the_wait_grows_to_an_hour_or_one_progress_deadline(deadline_s, yield_s):
    times = range(0, 400_000, 10_000)
    assert after(dict.fromkeys(times[:-2], SHORT), deadline_s) == (2, times[-3] + yield_s)
