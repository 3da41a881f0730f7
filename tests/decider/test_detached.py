"""Which detached pods count towards the pods wanted."""

import pytest

from decider.removal.detached import to_keep, usable
from tests.decider.removal_values import detached, pod, starting, workload


def test_a_detached_pod_is_of_use_if_it_may_stay_and_serves_or_is_about_to():
    pods = ["counted", "serving", starting("starting"), pod("unready", serving=False), "old"]
    requests = [detached(name, may_stay=name != "old") for name in ("serving", "starting", "unready", "old")]
    assert usable(workload(pods, *requests)) == ["serving", "starting"]


@pytest.mark.parametrize(
    ("want", "kept_before", "held", "kept"),
    [
        pytest.param(1, "abc", "abc", "", id="none below the count"),
        pytest.param(2, "abc", "abc", "", id="none at the count"),
        pytest.param(4, "", "", "ab", id="as many as fill the gap"),
        pytest.param(9, "", "", "abc", id="all"),
        pytest.param(3, "", "b", "b", id="a held pod first"),
        pytest.param(3, "c", "b", "c", id="but the choice does not swing"),
    ],
)
def test_which_are_kept(want, kept_before, held, kept):
    pods = workload("xycba", *(detached(name, may_stay=True) for name in "cba"))
    assert to_keep(pods, want=want, kept_before=set(kept_before), held=set(held)) == set(kept)
