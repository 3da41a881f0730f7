from dataclasses import replace

import pytest

from decider.plugins.combine import Hold
from decider.removal.planner import Descent, Situation, Step, plan
from decider.removal.victims import Candidate, Standing

BUSY, PINNED = Hold("busy"), Hold("keep", pinned=True)


class World:
    """Carries out plans: cordoned pods drain unless they are `slow`, and marks are written at once."""

    def __init__(self, want, slow=(), **pods):
        self.pods = {name: Candidate(name, name, **fields) for name, fields in pods.items()}
        self.seen = Situation(want, len(pods), (), settled=True, read_at=0)
        self.descent, self.now, self.slow = Descent(), 0, slow

    def step(self, **changes):
        self.now += 0.5
        self.seen = replace(self.seen, **{"pods": tuple(self.pods.values()), "read_at": self.now} | changes)
        made = plan(self.descent, self.seen, self.now)
        self.descent = made.descent
        for name in self.pods:
            self.change(name, marked=name in made.marks, drained=name in made.descent.cordons and name not in self.slow)
        if made.replicas is not None:
            self.seen = replace(self.seen, replicas=made.replicas)
        return made

    def change(self, name, **fields):
        self.pods[name] = replace(self.pods[name], **fields)

    def first_removal(self, steps=20, **changes):
        made = next((made for _ in range(steps) if (made := self.step(**changes)).replicas is not None), None)
        return made and "".join(sorted(made.marks))


@pytest.mark.parametrize(
    ("want", "pods", "gone", "cordoned"),
    [
        pytest.param(1, {"a": {"cost": 2}, "b": {"cost": 1}, "c": {"cost": 3}}, "ab", "ab", id="lowest cost first"),
        pytest.param(1, {"a": {"hold": BUSY}, "b": {"cost": 9}}, "b", "b", id="a hold outranks cost"),
        pytest.param(0, {"a": {"hold": BUSY}, "b": {}}, "b", "ab", id="a held victim is cordoned and stays"),
        pytest.param(0, {"a": {"hold": PINNED}, "b": {}}, "b", "b", id="a pinned pod keeps serving"),
        pytest.param(1, {"a": {}, "b": {"cost": 9, "standing": Standing.PENDING}}, "b", "b", id="starting pods first"),
        pytest.param(
            0, {"a": {"hold": BUSY, "standing": Standing.UNREADY}, "b": {}}, None, "ab", id="a held unready pod blocks"
        ),
        pytest.param(1, {"a": {"replica_set": "old"}, "b": {}}, None, "", id="a rollout postpones"),
        pytest.param(0, {"a": {"replica_set": "old"}, "b": {}}, "ab", "ab", id="but not the step to zero"),
    ],
)
def test_who_goes(want, pods, gone, cordoned):
    world = World(want, **pods)
    assert world.first_removal() == gone
    assert "".join(sorted(world.descent.cordons)) == cordoned


def test_a_held_victim_swaps_with_a_survivor_that_is_released_first():
    world = World(1, a={"hold": BUSY}, b={"hold": BUSY, "cost": 1})
    assert (world.first_removal(), set(world.descent.cordons)) == (None, {"a"})
    world.change("b", hold=None)
    assert (world.first_removal(), set(world.descent.cordons)) == ("b", {"b"})


def test_the_count_waits_for_costs_to_settle_and_a_later_reading():
    world = World(1, a={}, b={"cost": 1})
    assert [world.step().step for _ in range(3)] == [Step.DRAINING, Step.WRITING, Step.WRITING]
    assert world.first_removal(read_at=world.now + 0.9) is None
    world.change("a", hold=BUSY)
    made = world.step()
    assert (made.fence, made.marks, made.replicas) == (True, frozenset(), None)


def test_requests_are_waited_for_until_the_time_out():
    world = World(0, slow="a", a={})
    assert world.first_removal(20, drain_timeout_s=10) is None
    assert world.first_removal(6) == "a"


def test_max_hold_ends_a_hold():
    world = World(0, a={"hold": PINNED})
    assert world.first_removal(20, max_hold_s=10) is None
    assert [pod.name for pod in world.step().overdue] == ["a"]
    assert world.first_removal() == "a"


def test_a_failed_plugin_prevents_the_cordon():
    world = World(0, a={})
    assert (world.first_removal(plugin_failed=True), world.descent.cordons) == (None, {})


def test_cordons_stay_between_the_write_and_its_effect():
    world = World(0, a={})
    assert world.first_removal() == "a"
    plans = [world.step(want=1, settled=False) for _ in range(40)]
    assert [made.replicas for made in plans[:3]] == [None, 1, None]
    assert all(made.descent.cordons for made in plans)
    made = world.step(settled=True)
    assert (made.fence, made.descent.cordons) == (True, {})


@pytest.mark.parametrize(("taken", "right", "wrong"), [("a", ("a",), ()), ("b", (), ("b",))])
def test_the_pods_that_went_are_checked(taken, right, wrong):
    world = World(1, a={}, b={"cost": 1})
    assert world.first_removal() == "a"
    del world.pods[taken]
    made = world.step()
    assert (made.removed, made.wrongly_removed, made.descent) == (right, wrong, Descent())
