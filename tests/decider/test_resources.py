from datetime import timedelta

import pytest

from autoscaler.kube.quantities import parse_quantity
from decider.builtins.gauge import gauge
from decider.builtins.moves import pending_limit, rebalance
from decider.builtins.placement import drain_node, node_load, qos_class
from decider.builtins.resources import cpu, memory, work
from podtide import Load, Node, Pod, Quantity, Resources
from podtide.testing import fleet, pod, removal_order

BUSY = Load(stable=1)


def node(name, used=0.0, requested=0.0):
    return Node(name=name, allocatable=Resources(1, 100), usage=Resources(used, 1), requested=Resources(requested))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("250m", 0.25),
        ("487558164n", 0.487558164),
        ("1.5", 1.5),
        ("129e6", 129e6),
        ("129M", 129e6),
        ("123Mi", 123 * 2**20),
        ("1E", 1e18),
        ("1k", 1000),
        ("0", 0),
    ],
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize("text", ["", "1K", "1mi", "1GB", "-1", "1e999", "Mi", "1 Mi"])
def test_what_is_no_quantity(text):
    with pytest.raises(ValueError, match="512Mi"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("used", "target", "load", "pods", "hold"),
    [
        ((0.5, 0.5), Quantity(0.5, share=True), BUSY, 4, False),
        ((0.5, 0.5), Quantity(0.4), BUSY, 3, False),
        ((0.42, 0.42), Quantity(0.4), BUSY, 2, False),
        ((0.9, None), Quantity(0.4), BUSY, 3, True),
        ((0.01, 0.01), Quantity(0.4), Load(), 0, False),
        ((1.0, 0.01), Quantity(0.4), Load(), 3, False),
    ],
)
def test_cpu(used, target, load, pods, hold):
    each = (pod(str(n), requested=Resources(0.5), usage=value and Resources(value)) for n, value in enumerate(used))
    answer, _ = cpu(fleet(*each, load=load), None, target=target)
    assert (answer.pods, answer.hold) == (pods, hold)


def using(cores, **fields):
    return pod("a", requested=Resources(1, 2**30), usage=Resources(cores, cores * 2**30), **fields)


JUST_READY, PENDING = using(6.5, usage_from_start=True), Pod(name="p", ready=False, started=False)


@pytest.mark.parametrize(
    ("pods", "needed", "hold"),
    [
        pytest.param([using(0.5), using(6.5)], 14, False, id="a true load counts"),
        pytest.param([using(0.5), JUST_READY], 1, False, id="a sample from a start does not"),
        pytest.param([JUST_READY], 0, True, id="with no other sample the count stays"),
        pytest.param([using(6.5, usage_from_start=True, ready=False)], 0, False, id="unless no pod is ready"),
        pytest.param([using(1.05), PENDING], 2, False, id="a pod on its way brings it within tolerance"),
        pytest.param([using(1.15), JUST_READY], 3, False, id="a pod on its way is not enough"),
        pytest.param([using(1), PENDING, PENDING, PENDING], 2, False, id="never more than the measured load needs"),
    ],
)
def test_cpu_sets_starting_pods_aside(pods, needed, hold):
    answer, _ = cpu(fleet(*pods, load=BUSY), None, target=Quantity(0.5, share=True))
    assert (answer.pods, answer.hold) == (needed, hold)


def test_memory_counts_from_the_start():
    assert memory(fleet(JUST_READY, load=BUSY), None, target=Quantity(2**30))[0].pods == 7


def test_a_container_with_no_request_spoils_a_share_of_that_resource_only():
    pods = fleet(using(1, missing_requests={"cpu": "proxy"}), load=BUSY)
    answer, _ = cpu(pods, None)
    assert answer.hold
    assert "the container proxy requests no cpu" in answer.reason
    assert cpu(pods, None, target=Quantity(0.5))[0].pods == 2
    assert memory(pods, None, target=Quantity(0.5, share=True))[0].pods == 2


def test_a_share_of_no_request_holds_and_idle_memory_keeps_no_pod():
    only = pod("a", usage=Resources(1, 2**30))
    assert "request no cpu" in cpu(fleet(only, load=BUSY), None)[0].reason
    assert [memory(fleet(only, load=load), None, target=Quantity(2**28))[0].pods for load in (BUSY, Load())] == [4, 0]


def follow_memory(used, load=lambda _: 10):
    """The answer every 5 s for 20 minutes. `used` gets the time and a pod's load, and gives a share of the target."""
    count, state, answers = 2, None, []
    for now in range(0, 1200, 5):
        pods = (pod(str(n), usage=Resources(0, used(now, load(now) / count) * 2**30)) for n in range(count))
        answer, state = memory(fleet(*pods, now=now, load=Load(stable=load(now))), state, target=Quantity(2**30))
        count = max(answer.pods, 1)
        assert count < 200
        answers.append(answer)
    return answers


@pytest.mark.parametrize(("idle", "most"), [(1.15, 3), (2, 4), (8, 16)])
def test_memory_that_does_not_fall_gets_one_try(idle, most):
    answers = follow_memory(lambda *_: idle)
    assert max(each.pods for each in answers) == most
    assert {each.pods for each in answers[13:]} == {2}
    assert "more pods did not lower it" in answers[-1].reason
    assert "raise the target" in answers[-1].unattainable


@pytest.mark.parametrize("load", [lambda _: 10, lambda now: 10 + min(now, 900) / 10])
def test_memory_that_follows_requests_reaches_its_target(load):
    answers = follow_memory(lambda _, each: 0.6 + 0.3 * each, load)
    assert 0.6 + 0.3 * load(1200) / answers[-1].pods <= 1.1 + 1e-9
    assert not any(each.unattainable for each in answers)


def test_memory_stops_where_the_gain_ends():
    answers = follow_memory(lambda _, each: 1.5 + each)
    assert answers[-1].unattainable
    assert 10 < answers[-1].pods < 60


def test_memory_tries_again_when_usage_rises():
    answers = follow_memory(lambda now, each: 1.5 if now < 600 else 0.4 * each)
    assert answers[119].unattainable
    assert (answers[-1].pods, answers[-1].unattainable) == (4, None)


def test_memory_that_does_not_help_lets_the_count_follow_the_load_down():
    assert follow_memory(lambda *_: 2, lambda now: 10 if now < 600 else 1)[-1].pods == 1


def test_a_pod_on_standby_does_not_count():
    asleep = Pod(name="s", standby=True, cordoned=True, usage=Resources(0, 9 * 2**30))
    pods = fleet(using(2), asleep, Pod(name="unread", standby=True), load=BUSY)
    answers = [cpu(pods, None, target=Quantity(1, share=True))[0], memory(pods, None, target=Quantity(2**30))[0]]
    answers.append(gauge(fleet(pod("a", metrics={"jobs": 2}), asleep), None, metric="jobs", target=1)[0])
    assert [(each.pods, each.hold) for each in answers] == [(2, False)] * 3


def test_work_asks_for_no_more_pods_than_there_are_jobs():
    assert [work(fleet(load=Load(work=900, waiting=jobs)), None, target=100)[0].pods for jobs in (2, 50)] == [2, 9]


def test_node_scorers():
    hot, full, empty = node("hot", 0.9, 0.5), node("full", 0.2, 0.8), node("empty", 0.4, 0.1)
    pods = fleet(
        pod("f", node=full, qos_class="Burstable"), pod("e", node=empty, qos_class="Guaranteed"), pod("h", node=hot)
    )
    assert ["".join(removal_order(scorer, pods)) for scorer in (node_load, drain_node, qos_class)] == [
        "hef",
        "ehf",
        "hfe",
    ]


@pytest.mark.parametrize(("landing", "ready", "leaver"), [(0.2, True, "old"), (0.88, True, "new"), (0.2, False, "new")])
def test_a_move_adds_a_pod_removes_the_worse_one_and_then_rests(landing, ready, leaver):
    old, new, state = pod("old", node=node("hot", 0.95)), pod("new", node=node("other", landing), ready=ready), None
    steps = [(0, [old]), (119, [old]), (120, [old]), (301, [old, new]), (305, [old]), (719, [old]), (720, [old])]
    answers = []
    for now, pods in steps:
        answer, state = rebalance(fleet(*([new] if now == 305 and leaver == "old" else pods), now=now), state)
        answers.append((answer.pods, answer.remove_first))
    assert answers[:6] == [(0, None), (0, None), (2, None), (0, leaver), (0, None), (0, None)]
    assert answers[6] == ((2, None) if leaver == "new" else (0, None))


def test_pending_limit():
    def most(age_s, **fields):
        return pending_limit(
            fleet(pod("placed"), Pod(name="b", unschedulable="full", age_s=age_s), **fields),
            after=timedelta(seconds=30),
        ).at_most

    assert (most(29), most(30), most(0, refusal="exceeded quota")) == (None, 3, 3)
