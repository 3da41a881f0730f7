"""An activator's load counts once in each second, however its reports arrive."""

import asyncio

import pytest

from autoscaler.controller.inputs.load import LONGEST_GAP_S, LoadRecorder
from autoscaler.runtime import clock
from autoscaler.wire import link_pb2
from decider.counting.spec import Spec
from tests.controller.rig import ACTIVATOR

START = 1000


class Seconds:
    """Plays seconds of reports, and reads back the load that each was recorded with."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr(clock, "now", lambda: START)
        self.load, self.now = LoadRecorder(), START
        self.row = self.load.table.add(Spec(target=1))

    def report(self, load, activator="a", *, early=False, at_once=False):
        self.load.add_report(self.row, activator, load, early=early)
        if at_once:
            self.load.tick_now(self.row, self.now + 0.5)

    def end(self, seconds=1):
        self.now += seconds
        self.load.set_direct(self.row, 0)
        self.load.end_second(self.now)

    def play(self, *seconds):
        for reports in seconds:
            for load in reports:
                self.report(load)
            self.end()

    @property
    def recorded(self):
        return list(self.load.table.windows.history(self.row, self.now))


@pytest.fixture
def seconds(monkeypatch):
    return Seconds(monkeypatch)


@pytest.mark.parametrize(
    ("arrivals", "recorded"),
    [
        pytest.param([[5], [], [5, 5], [5]], [5, 5, 5, 5], id="a late report"),
        pytest.param([[5], [5, 5], [], [5]], [5, 5, 5, 5], id="a report ahead of its second"),
        pytest.param([[5], [], [], [], [5, 5, 5, 5]], [5, 5, 5, 5, 5], id="a stalled link"),
        pytest.param([[2], [], [8, 2], []], [2, 2, 5, 2], id="a peak in a late report still shows"),
        pytest.param([[5], [], [5, 0], []], [5, 5, 2.5, 0], id="the closing report ends the load"),
        pytest.param([[5], *[[]] * (LONGEST_GAP_S + 1)], [5] * (1 + LONGEST_GAP_S) + [0], id="silence ends it too"),
    ],
)
def test_one_activators_reports(seconds, arrivals, recorded):
    seconds.play(*arrivals)
    assert seconds.recorded == recorded


def test_activators_add_up_and_one_that_has_left_is_not_repeated(seconds):
    seconds.report(2, "b")
    seconds.play([3], [3])
    seconds.load.activator_left("b")
    seconds.play([5])
    assert seconds.recorded == [5, 5, 5]


@pytest.mark.parametrize("at_once", [False, True], ids=["awake", "waking"])
@pytest.mark.parametrize(
    ("arrivals", "recorded"),
    [
        pytest.param([[4], [5]], [5, 5], id="with the first periodic report"),
        pytest.param([[], [4], [5]], [1, 4, 5], id="a second before it"),
        pytest.param([[], [], [0, 0]], [1, 0, 0], id="one brief request"),
    ],
)
def test_the_early_report_counts_once(seconds, at_once, arrivals, recorded):
    seconds.report(1, early=True, at_once=at_once)
    seconds.play(*arrivals)
    assert seconds.recorded == recorded


def test_reports_that_each_call_for_a_step_count_once(seconds):
    for _ in range(4):
        seconds.report(5, at_once=True)
    assert seconds.load.table.averages(seconds.row).panic == 5
    seconds.play([], [5])
    assert seconds.recorded == [5, 5]


def test_a_stalled_controller_leaves_no_gap_and_ends_no_second_twice(seconds):
    seconds.play([5])
    for _ in range(3):
        seconds.report(5)
    seconds.end(3)
    seconds.end(0)
    assert seconds.recorded == [5, 5, 5, 5]


async def test_uneven_reports_start_no_panic_in_a_window_of_one_second(rig):
    app = rig.app(settings={"target": 3, "podtide.dev/profile": "kpa"}, pods=2)
    await rig.start(linked=False)
    rig.controller.reports.activator_joined(ACTIVATOR)
    message = link_pb2.WireStatMessage(**app.key._asdict(), stat={"average_concurrent_requests": 5})
    for reports in (1, 1, 0, 2, 1, 0, 0, 3, 1, 0, 2, 0, 0, 0, 4) * 2:
        for _ in range(reports):
            rig.report(message)
        await asyncio.sleep(1)
        assert app.replicas == 2
