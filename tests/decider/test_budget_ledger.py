import pytest

from decider.budget import ledger
from decider.value import replace


def test_a_count_that_has_just_fallen_does_not_rise_into_the_room_of_its_own_stopping_pods():
    demand = ledger.Demand(want=3)
    stored = {"a": ledger.Entry("a", demand, 1, replicas=3, amount=3, after_version=1)}
    stopping = ledger.Usage("a", replicas=1, size=1, amount=3, version=5, pods_version=5, complete=False)
    assert [ledger.plan(limit, stored, {"a": stopping}, {"a": demand}).amounts["a"] for limit in (3, 4, 9)] == [3, 4, 5]


def test_no_rise_is_reserved_until_the_pods_of_a_fall_are_seen_to_stop():
    demand = ledger.Demand(want=3)
    usage = ledger.Usage("a", replicas=1, size=1, amount=3, version=5, pods_version=5, falling=True)
    assert ledger.plan(9, {}, {"a": usage}, {"a": demand}).allowances["a"].reserved == 0
    assert ledger.plan(9, {}, {"a": replace(usage, falling=False)}, {"a": demand}).allowances["a"].reserved == 3


@pytest.mark.parametrize(
    ("view", "amount"),
    [
        pytest.param({}, 1, id="a later Deployment, which the rise can no longer change"),
        pytest.param({"version": 5}, 3, id="the Deployment that the rise is for"),
        pytest.param({"pods_version": 4}, 3, id="older pods than the reservation's"),
        pytest.param({"complete": False}, 3, id="some pod is missing"),
    ],
)
def test_a_reservation_is_given_up_only_on_a_later_view(view, amount):
    stored = {"a": ledger.Entry("a", ledger.Demand(want=3), 1, replicas=3, amount=3, after_version=5, pods_version=5)}
    usage = replace(ledger.Usage("a", replicas=1, size=1, amount=1, version=6, pods_version=5), **view)
    assert ledger.plan(9, stored, {"a": usage}, {"a": ledger.Demand(want=1)}).amounts["a"] == amount
