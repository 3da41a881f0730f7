"""Extra pods for those that are evicted or have turned unready."""

import pytest

from decider.counting.averages import Averages
from decider.counting.spec import Spec
from decider.engine.adoption import adopt
from decider.engine.config import Config
from decider.engine.observation import Observation
from decider.engine.replacements import with_replacements
from decider.engine.state import Removals
from decider.removal.requested import RequestedState
from decider.value import replace
from tests.decider.removal_values import detached, evicted, pod, workload

ONE, BOTH = workload("a", evicted("a")), workload("ab", evicted("a"), evicted("b"))
UNREADY = workload([pod("a", serving=False, fell_unready=True)])


def count(pods, *, waiting=0, paused=False, desired=1, max_scale=9, **before):
    spec = Spec()
    state = replace(adopt(spec, pods, now=0), removals=Removals(requested=RequestedState(**before)))
    observation = Observation(Config(spec, paused=paused), pods, Averages(0), (), waiting)
    ready = sum(each.serving for each in pods.pods)
    want, _ = with_replacements(
        state, observation, want=1, cause=None, desired=desired, ready=ready, max_scale=max_scale
    )
    return want


@pytest.mark.parametrize(
    ("pods", "given", "expected"),
    [
        pytest.param(UNREADY, {}, 1, id="unready, with no request"),
        pytest.param(UNREADY, {"waiting": 1}, 2, id="unready, while requests wait"),
        pytest.param(ONE, {"max_scale": 1}, 2, id="the last pod, even past max-scale"),
        pytest.param(ONE, {"idle": {"a"}}, 1, id="once it is idle"),
        pytest.param(ONE, {"replacement_failed": True}, 1, id="a replacement that failed"),
        pytest.param(workload("a", evicted("a", is_paused=True)), {}, 1, id="a client that has paused"),
        pytest.param(workload("a", detached("a")), {}, 1, id="a detached pod"),
        pytest.param(BOTH, {}, 3, id="one more than are evicted"),
        pytest.param(BOTH, {"paused": True}, 2, id="one more than a paused count"),
        pytest.param(BOTH, {"replaced": {"a", "b"}, "desired": 2}, 4, id="one for each that waits"),
        pytest.param(workload("a"), {"desired": 5}, 1, id="the load alone adds none"),
    ],
)
def test_the_count_with_replacements(pods, given, expected):
    assert count(pods, **given) == expected
