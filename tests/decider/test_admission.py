"""The webhook's answer to one try at removing a protected pod."""

import pytest

from decider.removal.admission import Answer, Attempt, admit
from decider.value import replace

DELETION = Attempt(is_eviction=False, is_detached=False, recreates=False, cleared_until=0, held_since=10)


@pytest.mark.parametrize(
    ("fields", "now", "answer"),
    [
        pytest.param({"cleared_until": 20}, 19, Answer.ALLOW, id="cleared"),
        pytest.param({"cleared_until": 20}, 20, Answer.DETACH, id="no longer cleared"),
        pytest.param({"is_eviction": True}, 69, Answer.REFUSE, id="an eviction"),
        pytest.param({"is_eviction": True}, 70, Answer.GIVE_UP, id="at the ceiling"),
        pytest.param({"recreates": True}, 70, Answer.REFUSE, id="Recreate has no ceiling"),
        pytest.param({"recreates": True, "is_detached": True}, 20, Answer.DETACH, id="detached before Recreate"),
    ],
)
def test_the_answer(fields, now, answer):
    assert admit(replace(DELETION, **fields), 60, now) is answer
