"""When an app is told to stop taking work or to resume, and when its acknowledgement counts.

A pod has one call under way at a time. The pod is annotated from before the first call to stop until after the last
call to resume, so whoever holds the revision next can resume its app.
"""

from collections.abc import Mapping, Sequence

from decider.removal.workload import Call, CallKind, CallResult, Hook, PodFacts
from decider.times import earliest
from decider.value import Value, replace

# An app may restart inside its container, where nothing shows it, so the call to stop is repeated.
REPEAT_S = 5.0
RETRY_S = 1.0
LONGEST_RETRY_S = 30.0
# A call that got no answer, or an earlier controller's, may still arrive this much later and undo a newer one.
LATE_CALL_S = 3.0
# A failed call holds a pod this long after the last try, so that the choice does not swing back to the pod at once.
FAILURE_HOLDS_S = 60.0
# Where several policies may fit a pod's app, this many refusals pass the turn to the next one's hook.
REFUSALS_FOR_A_HOOK = 5
ON_HOST_NETWORK = "uses hostNetwork, so it is never called"


class Calls(Value, frozen=True):
    """The calls to one pod."""

    # Where the app should be told to stop, or None if it should take work; and the run of its container.
    wanted: Hook | None = None
    app_instance: str | None = None
    # The annotation has been written since either of those changed.
    annotated: bool = False
    # The call whose result is awaited, and whether either of those has changed since that call was made.
    awaited: Call | None = None
    superseded: bool = False
    next_at: float | None = None
    # Whether the app may have got a call to stop, and until when an earlier call may still arrive.
    may_be_stopped: bool = False
    late_until: float | None = None
    # When the app acknowledged the call to stop, while that still counts.
    stopped_at: float | None = None
    failure: str | None = None
    failed_at: float | None = None
    failed_resumes: int = 0
    # Why the app has not resumed, until an event has said so.
    resume_failure: str | None = None
    # Of calls to stop.
    refusals: int = 0

    def hook_among(self, hooks: Sequence[Hook | None]) -> Hook | None:
        """None, for a policy with no `drain`, comes last and is final: nothing is called that could refuse."""
        in_turn = sorted(hooks, key=lambda hook: hook is None)
        return in_turn[self.refusals // REFUSALS_FOR_A_HOOK % len(in_turn)]

    def recent_failure(self, now: float) -> str | None:
        return self.failure if self.failed_at is not None and now < self.failed_at + FAILURE_HOLDS_S else None


class CallPlan(Value, frozen=True):
    """By pod UID: the calls to make now, and why apps have not resumed."""

    calls: Mapping[str, Call]
    resume_failures: Mapping[str, str]
    recheck_at: float | None


def after_results(before: Mapping[str, Calls], pods: Mapping[str, PodFacts]) -> dict[str, Calls]:
    """Take in what came of each pod's latest call."""
    return {uid: _after_result(calls, pods[uid]) for uid, calls in before.items() if uid in pods}


def plan_calls(
    before: Mapping[str, Calls], pods: Mapping[str, PodFacts], *, stop: Mapping[str, Hook | None], now: float
) -> tuple[dict[str, Calls], CallPlan]:
    """Have the apps in `stop` stopped at its hook, and every other resumed. `before` comes from `after_results`."""
    after: dict[str, Calls] = {}
    to_make: dict[str, Call] = {}
    resume_failures: dict[str, str] = {}
    recheck_at = None
    for uid, pod in pods.items():
        wanted = stop.get(uid)
        if not (wanted or pod.has_drain_annotation or uid in before):
            continue
        calls = _aimed(before.get(uid, Calls()), pod, wanted, now)
        if calls.resume_failure:
            resume_failures[uid], calls = calls.resume_failure, replace(calls, resume_failure=None)
        if calls.wanted or pod.has_drain_annotation:
            is_due = not pod.call_under_way and (calls.next_at is None or now >= calls.next_at)
            if is_due and (call := _next_call(calls, pod, now)):
                to_make[uid], calls = call, replace(calls, awaited=call, superseded=False, next_at=None)
            recheck_at = earliest(recheck_at, calls.next_at if calls.next_at and calls.next_at > now else now + RETRY_S)
        elif not calls.awaited:
            # Only the failures outlast the calls.
            calls = Calls(failure=calls.failure, failed_at=calls.failed_at, refusals=calls.refusals)
        after[uid] = calls
    return after, CallPlan(calls=to_make, resume_failures=resume_failures, recheck_at=recheck_at)


def resume_all(
    before: Mapping[str, Calls], pods: Mapping[str, PodFacts], now: float
) -> tuple[dict[str, Calls], CallPlan]:
    """For pods that are no longer podtide's, and so get no step."""
    return plan_calls(after_results(before, pods), pods, stop={}, now=now)


def _aimed(calls: Calls, pod: PodFacts, wanted: Hook | None, now: float) -> Calls:
    """Begin again if something else is wanted of the app, or its container has restarted."""
    if wanted and pod.host_network:
        # The pod's address is the node's, where the port may be anyone's.
        wanted, calls = None, _failed(calls, ON_HOST_NETWORK, now)
    if calls.app_instance is None and pod.has_drain_annotation:
        # Someone else has made calls, such as an earlier controller.
        calls = replace(calls, may_be_stopped=True, late_until=now + LATE_CALL_S)
    if (calls.wanted, calls.app_instance) == (wanted, pod.app_instance):
        return calls
    return replace(
        calls,
        wanted=wanted,
        app_instance=pod.app_instance,
        annotated=False,
        superseded=True,
        next_at=None,
        stopped_at=None,
        failed_resumes=0,
    )


def _next_call(calls: Calls, pod: PodFacts, now: float) -> Call | None:
    hook = pod.annotated_hook
    if hook and hook != calls.wanted:
        must_resume = calls.may_be_stopped and not pod.host_network
        return Call(CallKind.RESUME, hook, now) if must_resume else Call(CallKind.ANNOTATE, None, now)
    if calls.wanted and not pod.running:
        return None
    return Call(CallKind.STOP, hook, now) if hook and calls.annotated else Call(CallKind.ANNOTATE, calls.wanted, now)


def _after_result(calls: Calls, pod: PodFacts) -> Calls:
    result, call = pod.last_call, calls.awaited
    if pod.call_under_way:
        return calls
    if result and result.may_arrive_late:
        late_until = result.at + LATE_CALL_S
        calls = replace(calls, late_until=max(late_until, calls.late_until or late_until))
    if call is None:
        return calls
    if result is None or result.call != call:
        # The call was not made, or its result has been lost.
        may_be_stopped = calls.may_be_stopped or call.kind is CallKind.STOP
        return replace(calls, awaited=None, may_be_stopped=may_be_stopped, next_at=call.at + RETRY_S)
    calls, pause_s = _AFTER[call.kind](calls, result)
    return replace(calls, awaited=None, next_at=None if calls.superseded or not pause_s else result.at + pause_s)


# Each of these returns the next state, and the seconds until the next call.


def _after_annotating(calls: Calls, result: CallResult) -> tuple[Calls, float]:
    if result.conflict:
        return calls, RETRY_S / 10
    if result.failure:
        return _failed(calls, result.failure, result.at), RETRY_S
    return replace(calls, annotated=result.call.hook is not None and not calls.superseded), 0


def _after_stopping(calls: Calls, result: CallResult) -> tuple[Calls, float]:
    if result.may_arrive_late or not result.failure:
        calls = replace(calls, may_be_stopped=True)
    elif not calls.may_be_stopped:
        calls = replace(calls, refusals=calls.refusals + 1)
    if result.failure:
        return _failed(calls, result.failure, result.at), RETRY_S
    if wait_s := _late_calls_s(calls, result.call):
        return calls, wait_s
    if calls.stopped_at is None and not calls.superseded:
        calls = replace(calls, stopped_at=result.at, failure=None)
    return calls, REPEAT_S


def _after_resuming(calls: Calls, result: CallResult) -> tuple[Calls, float]:
    # An address that the policy has given up for another, and that refuses, was most likely a mistake.
    if result.failure and (result.may_arrive_late or not calls.wanted):
        if calls.wanted:
            calls = _failed(calls, result.failure, result.at)
        failures = calls.failed_resumes + 1
        calls = replace(calls, failed_resumes=failures, resume_failure=result.failure if failures == 1 else None)
        return calls, min(RETRY_S * failures, LONGEST_RETRY_S)
    if wait_s := _late_calls_s(calls, result.call):
        return calls, wait_s
    return replace(calls, may_be_stopped=False), 0


_AFTER = {CallKind.ANNOTATE: _after_annotating, CallKind.STOP: _after_stopping, CallKind.RESUME: _after_resuming}


def _late_calls_s(calls: Calls, call: Call) -> float:
    """An acknowledgement counts only if no earlier call could still arrive when its own call was made."""
    return 0 if calls.late_until is None else max(calls.late_until - call.at, 0)


def _failed(calls: Calls, failure: str, at: float) -> Calls:
    return replace(calls, stopped_at=None, failure=failure, failed_at=at)
