"""Which of the pods that someone else wants removed go on serving, and which of those are told to take no jobs."""

import pytest

from decider.removal.serving import (
    NO_DISRUPTION_ALLOWED,
    NO_REPLACEMENT,
    NOT_TRIED,
    UNTIL_REPLACED,
    WANTED,
    Leaving,
    Serving,
    who_serves_on,
)
from tests.decider.removal_values import DOUBT, PIN, WORK, detached, evicted, goal, pod, starting, workload

BLOCKED, NEXT = Serving(NO_DISRUPTION_ALLOWED), Serving(NO_DISRUPTION_ALLOWED, is_told=True)
AWAITS_REPLACEMENT, FINISHING = Serving(NO_REPLACEMENT, is_told=True), Serving(WORK.reason, is_told=True)
UNREADY = pod("a", serving=False)


def serving(pods, *, holds=None, scaling_down="", held_since=10, now=20, **fields):
    by_uid, holds = {each.uid: each for each in pods.all_pods}, holds or {}
    leaving = [Leaving(each, by_uid[each.uid], holds.get(each.uid), held_since) for each in pods.requests]
    return who_serves_on(leaving, pods, goal(**fields), scaling_down=set(scaling_down), now=now)


def case(name, pods, expected, **given):
    return pytest.param(pods, given, expected, id=name)


def limited(names, disruptions, **fields):
    """Evictions under one disruption budget, in the order asked."""
    return [evicted(name, since, disruptions=disruptions, **fields) for since, name in enumerate(names)]


ONE_OF_TWO, PAUSED = workload("ab", evicted("a")), evicted("a", is_paused=True)


@pytest.mark.parametrize(
    ("pods", "given", "expected"),
    [
        case("idle", ONE_OF_TWO, {}),
        case("working", ONE_OF_TWO, {}, holds={"a": WORK}, needed=2),
        case("pinned", ONE_OF_TWO, {"a": Serving(PIN.reason)}, holds={"a": PIN}),
        case("wanted", workload("ab", detached("a")), {"a": Serving(WANTED)}, kept={"a"}),
        case("in doubt and spare", ONE_OF_TWO, {}, holds={"a": DOUBT}),
        case("in doubt and needed", ONE_OF_TWO, {"a": Serving(DOUBT.reason)}, holds={"a": DOUBT}, needed=2),
        case("in doubt since its cordon", ONE_OF_TWO, {}, holds={"a": DOUBT}, needed=2, cordons={"a": 1}),
        case("in doubt and unready", workload([UNREADY, "b"], evicted("a")), {}, holds={"a": DOUBT}, needed=2),
        case(
            "in doubt, with a pod on its way",
            workload(["a", "b", starting("c")], evicted("a")),
            {"a": Serving(DOUBT.reason)},
            holds={"a": DOUBT},
            needed=2,
        ),
        case("paused and spare", workload("ab", PAUSED), {}),
        case("paused and needed", workload("ab", PAUSED), {"a": Serving(NOT_TRIED)}, holds={"a": WORK}, needed=2),
        case("paused, with a pod on its way", workload(["a", "b", starting("c")], PAUSED), {}, needed=2),
        case("paused, and a victim anyway", workload("ab", PAUSED), {}, needed=2, scaling_down="a"),
        case(
            "pinned, after a victim",
            workload("abc", evicted("a"), evicted("b")),
            {"b": Serving(PIN.reason)},
            holds={"b": PIN},
            scaling_down="a",
        ),
        case("paused, beside a victim", workload("ab", PAUSED), {"a": Serving(NOT_TRIED)}, scaling_down="b"),
        case("paused, beside an eviction", workload("ab", PAUSED, evicted("b", 5)), {"a": Serving(NOT_TRIED)}),
    ],
)
def test_a_pod_among_others(pods, given, expected):
    assert serving(pods, **given) == expected


@pytest.mark.parametrize(
    ("pods", "given", "expected"),
    [
        case("in the order asked", workload("abc", *limited("ba", 1)), {"a": NEXT}, needed=3),
        case("a cordoned pod first", workload("abc", *limited("ba", 1)), {"b": NEXT}, needed=3, cordons={"a": 1}),
        case("two at once", workload("abc", *limited("ab", 2)), {}, needed=3),
        case("nobody is told while nothing moves", workload("ab", *limited("a", 0)), {"a": BLOCKED}, needed=2),
        case("a pod on its way", workload(["a", "b", starting("c")], *limited("a", 0)), {"a": NEXT}, needed=3),
        case(
            "a paused client",
            workload(["a", "b", starting("c")], *limited("a", 0, is_paused=True, has_min_available=True)),
            {"a": BLOCKED},
        ),
        case("an unready pod disrupts nothing", workload([UNREADY, "b"], *limited("a", 0)), {}, needed=2),
        case("a detached pod counts", workload("abc", *limited("a", 1), detached("b", 9)), {"a": NEXT}, needed=2),
        case("a victim counts", workload("abc", *limited("a", 1)), {"a": NEXT}, needed=2, scaling_down="b"),
        case("a pod finishes its work", workload("ab", *limited("a", 0)), {}, holds={"a": WORK}, cordons={"a": 1}),
        case("an idle pod serves again", workload("ab", *limited("a", 0)), {"a": BLOCKED}, cordons={"a": 1}),
        case("our own extra pod is no disruption", workload("ab", *limited("a", 0), replicas=3), {}, needed=2),
        case("only that one", workload("abc", *limited("ab", 0), replicas=5), {"b": NEXT}, needed=4),
        case("fewer than needed take nothing away", workload("ab", *limited("a", 1)), {}, needed=3),
        case(
            "a wanted detached pod makes another extra",
            workload("abc", *limited("a", 0), detached("c"), replicas=3),
            {"c": Serving(WANTED)},
            needed=3,
            kept={"c"},
        ),
        case(
            "minAvailable does not count extra pods",
            workload("ab", *limited("a", 0, has_min_available=True), replicas=3),
            {"a": BLOCKED},
            needed=2,
        ),
    ],
)
def test_pods_under_a_disruption_budget(pods, given, expected):
    assert serving(pods, **given) == expected


ALONE, REPLACED = workload("a", evicted("a")), workload(["a", starting("b")], evicted("a", 10))
BOTH, HELD = workload(["a", "b", starting("c")], evicted("a"), evicted("b")), {"a": WORK}


@pytest.mark.parametrize(
    ("pods", "given", "expected"),
    [
        case("idle, with no replacement", ALONE, {}),
        case("not needed", REPLACED, {}, needed=0),
        case("not serving", workload([UNREADY, starting("b")], evicted("a")), {}),
        case("a victim", REPLACED, {}, scaling_down="a"),
        case("a replacement on its way", REPLACED, {"a": AWAITS_REPLACEMENT}, now=3609),
        case("until the ceiling", REPLACED, {}, now=3610),
        case("or max-hold", REPLACED, {}, max_hold_s=10),
        case("a replacement that is to go too", workload(["a", starting("b")], evicted("a"), evicted("b")), {}),
        case("a replacement about to be made", ALONE, {"a": AWAITS_REPLACEMENT}, want=2),
        case("a replacement that is refused", workload("a", evicted("a"), pods_refused=True), {}, want=2),
        case("a Recreate rollout", workload("a", evicted("a"), recreates=True, rolling=True), {}, want=2),
        case("Recreate at rest", workload("a", evicted("a"), recreates=True), {"a": AWAITS_REPLACEMENT}, want=2),
        case("held and replaced", REPLACED, {"a": AWAITS_REPLACEMENT}, holds=HELD),
        case("held", ALONE, {"a": FINISHING}, holds=HELD, now=609),
        case("kept at work by its requests", ALONE, {}, holds=HELD, now=610),
        case("held just now", ALONE, {"a": FINISHING}, holds=HELD, held_since=None, now=610),
        case("a worker, whose jobs end", ALONE, {"a": FINISHING}, holds=HELD, tells_apps=True, now=610),
        case("an idle worker", ALONE, {}, tells_apps=True),
        case(
            "detached, and in nobody's way", workload("a", detached("a")), {"a": FINISHING}, holds=HELD, now=610, want=0
        ),
        case("detached, and in the way", workload("a", detached("a"), pods_refused=True), {}, holds=HELD, now=610),
        case("in doubt", ALONE, {"a": Serving(DOUBT.reason)}, holds={"a": DOUBT}, cordons={"a": 1}, now=610),
        case("in doubt and replaced", REPLACED, {"a": AWAITS_REPLACEMENT}, holds={"a": DOUBT}, cordons={"a": 1}),
        case("of two, the held one", BOTH, {"b": AWAITS_REPLACEMENT}, holds={"b": WORK}),
        case("unless it is cordoned", BOTH, {"a": AWAITS_REPLACEMENT}, holds={"b": WORK}, cordons={"b": 1}),
    ],
)
def test_the_last_pod(pods, given, expected):
    assert serving(pods, **given) == expected


WAS_WANTED = detached("a", was_wanted=True)
UNDER_BUDGET = detached("a", disruptions=0, has_min_available=True)


@pytest.mark.parametrize(
    ("pods", "given", "expected"),
    [
        case("wanted until it is replaced", workload("ab", WAS_WANTED), {"a": Serving(UNTIL_REPLACED)}, needed=2),
        case("replaced", workload("abc", WAS_WANTED), {}, needed=2),
        case("no surge", workload("ab", WAS_WANTED, may_surge=False), {}, needed=2),
        case("no room for a replacement", workload("ab", WAS_WANTED, pods_refused=True), {}, needed=2),
        case("needed, under a disruption budget", workload("ab", UNDER_BUDGET), {"a": BLOCKED}, needed=2),
        case("spare, under a disruption budget", workload("ab", UNDER_BUDGET), {}),
        case(
            "limited, so after those that are not",
            workload("abc", detached("a", disruptions=1, has_min_available=True), detached("b", 9)),
            {"a": NEXT},
            needed=3,
        ),
    ],
)
def test_a_detached_pod(pods, given, expected):
    assert serving(pods, **given) == expected


@pytest.mark.parametrize(("asked", "now", "serves"), [(evicted, 70, True), (evicted, 71, False), (detached, 71, True)])
def test_an_evicted_last_pod_takes_requests_for_half_of_the_ceiling(asked, now, serves):
    assert bool(serving(workload("a", asked("a")), holds=HELD, ceiling_s=120, now=now)) == serves
