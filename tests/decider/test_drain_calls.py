"""When apps are told to stop and to resume, when an acknowledgement counts, and what is remembered of pods."""

import pytest

from decider.counting.averages import Averages
from decider.counting.spec import Spec
from decider.engine.adoption import adopt
from decider.engine.config import Config, PolicyEntry
from decider.engine.observation import Answer, Observation
from decider.engine.step import decide
from decider.plugins.kinds import Kind, Pin, Recommendation
from decider.removal.drain_calls import LATE_CALL_S, REPEAT_S, after_results, plan_calls
from decider.removal.history import remember, with_history
from decider.removal.workload import CallKind, CallResult, Hook, PodFacts, PodState, Workload
from decider.value import replace

ANNOTATE, STOP, RESUME = CallKind
HOOK = Hook(8081, "/drain")
TIMED_OUT = {"failure": "did not answer", "may_arrive_late": True}


class App:
    """Each call ends at once, with `failure` if that is set."""

    def __init__(self, **facts):
        self.facts, self.state, self.now, self.made, self.failure = PodFacts(**facts), {}, 100, [], {}

    def seconds(self, count, *, stop):
        for _ in range(count):
            self.now += 1
            while call := self.step(stop=stop):
                self.end(call)

    def step(self, *, stop):
        pods = {"a": self.facts}
        before = after_results(self.state, pods)
        self.state, plan = plan_calls(before, pods, stop={"a": HOOK} if stop else {}, now=self.now)
        return plan.calls.get("a")

    def end(self, call):
        self.made.append((call.kind, self.now))
        if call.kind is ANNOTATE:
            self.change(annotated_hook=call.hook, has_drain_annotation=call.hook is not None)
        result = CallResult(call, self.now, **({} if call.kind is ANNOTATE else self.failure))
        self.change(last_call=result, call_under_way=False)

    def change(self, **facts):
        self.facts = replace(self.facts, **facts)

    @property
    def stopped_at(self):
        return self.state["a"].stopped_at


def test_the_annotation_comes_before_the_first_call_and_goes_after_the_last():
    app = App()
    app.seconds(int(REPEAT_S) + 1, stop=True)
    assert app.stopped_at == 101
    app.seconds(20, stop=False)
    assert app.made == [(ANNOTATE, 101), (STOP, 101), (STOP, 106), (RESUME, 107), (ANNOTATE, 107)]
    assert (app.stopped_at, app.facts.has_drain_annotation) == (None, False)


def test_an_earlier_controllers_calls_are_waited_out():
    app = App(annotated_hook=HOOK, has_drain_annotation=True)
    app.seconds(10, stop=True)
    assert app.stopped_at == 101 + LATE_CALL_S


def test_a_stop_does_not_count_while_an_unanswered_resume_may_still_arrive():
    app = App()
    app.seconds(1, stop=True)
    app.failure = TIMED_OUT
    app.seconds(1, stop=False)
    app.failure = {}
    app.seconds(10, stop=True)
    assert app.stopped_at == 102 + LATE_CALL_S


def test_the_annotation_stays_while_an_unanswered_stop_may_still_arrive():
    app = App()
    app.failure = TIMED_OUT
    app.seconds(1, stop=True)
    app.failure = {}
    app.seconds(10, stop=False)
    assert app.made[2:] == [(RESUME, 102), (RESUME, 104), (ANNOTATE, 104)]


def test_an_app_that_refused_every_stop_is_not_resumed():
    app = App()
    app.failure = {"failure": "took no connection"}
    app.seconds(2, stop=True)
    app.seconds(2, stop=False)
    assert [kind for kind, _ in app.made] == [ANNOTATE, STOP, STOP, ANNOTATE]


def test_a_failed_repeat_takes_the_acknowledgement_back():
    app = App()
    app.seconds(1, stop=True)
    app.failure = {"failure": "took no connection"}
    app.seconds(int(REPEAT_S), stop=True)
    assert app.stopped_at is None


def test_a_call_under_way_is_waited_for_and_does_not_count_for_a_restarted_app():
    app = App(app_instance="first")
    app.end(app.step(stop=True))
    call = app.step(stop=True)
    app.change(call_under_way=True, app_instance="second")
    assert app.step(stop=True) is None
    app.end(call)
    assert (app.step(stop=True).kind, app.stopped_at) == (ANNOTATE, None)


def test_a_call_with_no_result_is_made_again():
    app = App()
    assert app.step(stop=True).kind is ANNOTATE
    assert app.step(stop=True) is None
    app.seconds(1, stop=True)
    assert app.stopped_at == 101


@pytest.mark.parametrize(
    ("facts", "field", "values"),
    [
        pytest.param("is_up", "started", [False, True, True, True], id="a pod that was up may still work"),
        pytest.param("exposed", "exposed_at", [None, 1, 2, 2], id="exposed until it shows that it has left"),
        pytest.param("marked_cordoned", "marked_cordoned_at", [None, 1, None, None], id="a mark lasts while it shows"),
    ],
)
def test_what_is_remembered_of_a_fact_that_was_true_once(facts, field, values):
    history, found = None, []
    for now in range(4):
        workload = Workload(1, (PodState("a", "a"),), facts={"a": PodFacts(**{facts: now == 1})})
        history = remember(history, workload, now)
        found.append(
            getattr(with_history(workload, history, drain_hook=None, progress_deadline_s=600, now=now).pods[0], field)
        )
    assert found == values


@pytest.mark.parametrize(("reachable", "want", "told"), [(True, 2, set()), (False, 0, {"a", "b"})])
def test_a_revision_with_no_route_ignores_its_own_metrics_and_tells_every_worker(reachable, want, told):
    entries = PolicyEntry("metric", Kind.RECOMMENDER), PolicyEntry("guard", Kind.GUARD)
    config = Config(Spec(stable_window_s=6, grace_s=0, reachable=reachable), entries, drain_hook=HOOK)
    workload = Workload(2, (PodState("a", "a"), PodState("b", "b")), facts=dict.fromkeys("ab", PodFacts()))
    state, called = adopt(config.spec, workload, now=0), set()
    for now in range(1, 21):
        values = Recommendation(2, "the test says so"), {"a": Pin("busy")}
        answers = tuple(Answer(value, asked_at=now, read_at=now, answered_at=now) for value in values)
        load = Averages(now, has_data=True, reported_at=now)
        result = decide(state, Observation(config, workload, load, answers), now, ask=None)
        state, called = result.state, called | result.actions.drain_calls.calls.keys()
    assert (result.explanation.want, called) == (want, told)


REFUSED = {"failure": "took no connection"}


def test_a_failed_resume_is_reported_once_and_tried_again_with_back_off():
    app, reports = App(), []
    app.seconds(1, stop=True)
    app.failure = REFUSED
    for app.now in range(102, 113):
        pods = {"a": app.facts}
        app.state, plan = plan_calls(after_results(app.state, pods), pods, stop={}, now=app.now)
        reports += [app.now] * len(plan.resume_failures)
        assert plan.recheck_at > app.now
        for call in plan.calls.values():
            app.end(call)
    assert (reports, [at for kind, at in app.made if kind is RESUME]) == ([103], [102, 103, 105, 108, 112])
    assert app.state["a"].recent_failure(app.now) is None


@pytest.mark.parametrize(("failure", "last_call"), [(REFUSED, STOP), (TIMED_OUT, RESUME)])
def test_an_earlier_hook_is_given_up_only_if_it_refuses(failure, last_call):
    app = App(annotated_hook=Hook(9, "/typo"), has_drain_annotation=True)
    app.failure = failure
    app.seconds(9, stop=True)
    assert (app.made[0][0], app.made[-1][0]) == (RESUME, last_call)
    assert app.state["a"].recent_failure(app.now) == failure["failure"]


@pytest.mark.parametrize(("lost", "then"), [(ANNOTATE, ANNOTATE), (STOP, RESUME)])
def test_an_app_is_resumed_if_the_result_of_a_stop_was_lost(lost, then):
    app = App()
    while (call := app.step(stop=True)).kind is not lost:
        app.end(call)
    app.change(annotated_hook=HOOK, has_drain_annotation=True)
    app.seconds(2, stop=False)
    assert app.made[lost is STOP][0] is then


@pytest.mark.parametrize("facts", [{"host_network": True}, {"running": False}])
def test_an_app_that_cannot_be_called_is_not(facts):
    app = App(**facts)
    app.seconds(3, stop=True)
    assert (app.made, app.stopped_at) == ([], None)


def test_a_failed_call_holds_for_a_minute():
    app = App()
    app.failure = REFUSED
    app.seconds(1, stop=True)
    app.seconds(1, stop=False)
    assert [app.state["a"].recent_failure(now) for now in (160, 161)] == [REFUSED["failure"], None]


@pytest.mark.parametrize(
    ("refusals", "was_stopped", "hook"),
    [(3, False, HOOK), (4, False, HOOK), (5, False, None), (5, True, HOOK)],
)
def test_five_refusals_pass_the_turn_to_the_next_hook_unless_this_one_has_worked(refusals, was_stopped, hook):
    app = App()
    app.seconds(int(REPEAT_S) * was_stopped, stop=True)
    app.failure = REFUSED
    app.seconds(refusals, stop=True)
    app.step(stop=True)
    assert app.state["a"].hook_among((None, HOOK)) == hook


def test_an_annotation_that_was_meant_for_an_earlier_run_is_written_again():
    app = App(app_instance="first")
    call = app.step(stop=True)
    app.change(call_under_way=True, app_instance="second")
    app.step(stop=True)
    app.end(call)
    assert app.step(stop=True).kind is ANNOTATE


def test_an_annotation_that_met_a_conflict_is_soon_tried_again_and_is_no_failure():
    app = App()
    app.change(last_call=CallResult(app.step(stop=True), app.now, failure="409", conflict=True))
    pods = {"a": app.facts}
    state, plan = plan_calls(after_results(app.state, pods), pods, stop={"a": HOOK}, now=app.now)
    assert (plan.recheck_at, state["a"].failure) == (pytest.approx(app.now + 0.1, abs=1e-6), None)


def test_a_call_under_way_is_remembered_after_its_pod_has_been_given_up():
    app = App()
    call = app.step(stop=True)
    app.change(call_under_way=True)
    app.step(stop=False)
    assert app.state["a"].awaited == call


def test_each_app_is_called_whatever_the_pods_before_it():
    pods = {"steady": PodFacts(), "a": PodFacts()}
    assert plan_calls({}, pods, stop={"a": HOOK}, now=1)[1].calls.keys() == {"a"}
