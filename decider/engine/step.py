"""The whole order of deciding for one revision. The controller and replay both run this.

Replay takes millions of steps, so a stage with nothing to do is not called.
"""

from collections.abc import Callable, Mapping, Sequence

from decider.counting.backlog import next_backlog_count
from decider.counting.window import next_window_count
from decider.engine import freshness
from decider.engine.budgeted import demand_of
from decider.engine.count import Count, decide_count
from decider.engine.events import new_events
from decider.engine.observation import Answer, Observation
from decider.engine.pause import after_plan
from decider.engine.questions import Question, recommenders_to_ask, retry_at
from decider.engine.removals import RemovalPlan, after_writes, ask_guards_and_scorers, plan_removals
from decider.engine.resizing import plan_resizes
from decider.engine.result import Actions, Explanation, Result
from decider.engine.state import Removals, RevisionState
from decider.engine.verdicts import failed_entries
from decider.removal.drain_calls import plan_calls
from decider.removal.history import remember, with_history
from decider.removal.planner import POLL_S
from decider.removal.sequence import apps_to_stop
from decider.removal.state import Stage
from decider.removal.workload import EMPTY, NO_PODS, PodState
from decider.times import earliest
from decider.value import replace

# A hold's age from an earlier controller counts towards max-hold only if the pod is found held again this soon
# after the first stable window.
INHERITED_HOLDS_S = 60


def decide(
    state: RevisionState, observation: Observation, now: float, ask: Callable[[Question], tuple[Answer, ...]]
) -> Result:
    """Step until no question is left. `ask` puts one to the plugins, and returns all answers as they then stand."""
    while isinstance(result := step(state, observation, now), Question):
        observation = replace(observation, answers=ask(result))
    return result


def step(state: RevisionState, observation: Observation, now: float) -> Result | Question:
    """A pure function. When plugins have to be asked first, it returns the question and decides nothing."""
    config = observation.config

    # 1. Take in the pods, and what came of the last writes and calls.
    if (
        observation.workload.facts
        or observation.outcome
        or state.history
        or state.removals
        or state.adoption.held_since
    ):
        state, observation = take_in(state, observation, now)
    workload, cordons = observation.workload, state.removals.cordons if state.removals else EMPTY
    ready, lowest_cost = _survey(workload.pods, cordons) if workload.pods else (0, NO_PODS)

    # 2. Count from the load, and ask the recommenders.
    window, backlog = next_window_count(state.window, config.spec, observation.load, ready), None
    if observation.waiting or state.backlog:
        backlog = next_backlog_count(
            state.backlog, config.spec, waiting=observation.waiting, running=observation.running, now=now
        )
    if config.recommenders and (due := recommenders_to_ask(observation, now)):
        return Question(
            entries=due,
            read_at=freshness.read_at(observation, now),
            observation=observation,
            window=window,
            backlog=backlog,
            cordoned=cordons,
            held=state.removals.held if state.removals else (),
        )

    # 3. Apply rates, delay, bounds, replacements and the budget.
    count = decide_count(state, observation, window=window, backlog=backlog, ready=ready, now=now)

    # 4. Ask the guards and scorers, and take the pods that are to go through the removal sequence.
    failed = failed_entries(observation, now) if config.called else ()
    in_doubt = failed or config.faults or config.policy_unreadable
    if count.want >= workload.replicas >= len(workload.pods) and not (
        state.removals or lowest_cost or workload.requests or in_doubt
    ):
        plan = RemovalPlan(count.want if count.want > workload.replicas else None)
    else:
        before = state.removals or Removals()
        verdicts = ask_guards_and_scorers(before, observation, count, failed=failed, now=now)
        if isinstance(verdicts, Question):
            return verdicts
        plan = plan_removals(
            before,
            observation,
            count,
            verdicts,
            adoption=state.adoption,
            cordons=cordons,
            lowest_cost=lowest_cost,
            now=now,
        )
        if count.want and (cordons or plan.cordons) and ready != _survey(workload.pods, plan.cordons)[0]:
            # Cordons change the pods that count as ready, and with them the count.
            plan = replace(plan, recheck_at=now)

    # 5. Say what to do, when to come back, and why.
    result = _result(state, observation, count, plan)
    if observation.allowance:
        result = _with_budget(result, observation, plan)
    if config.paused:
        result = _with_pause(result, observation)
    if observation.memory:
        result = _with_resizes(result, state, observation, now)
    if failed or result.state.failed_resizes or (workload.pods and not config.spec.reachable):
        result = _with_retry(result, observation, failed, now)
    if state.history:
        result = _with_drain_calls(result, observation, now)
    if state.history or plan.held or config.acts_on_metrics or in_doubt:
        result = _with_pods_and_failures(result, observation, plan, failed=failed, now=now)
    has_news = count.window.last_surge_at is not None or count.unrouted or plan.overdue or plan.wrongly_removed
    if has_news or state.announced or observation.memory or config.shadows:
        result = _with_events(result, state, observation, count=count, plan=plan)
    return result


def take_in(state: RevisionState, observation: Observation, now: float) -> tuple[RevisionState, Observation]:
    """Return the state with the observation's news in it, and the observation with each pod's history."""
    config, workload, adoption = observation.config, observation.workload, state.adoption
    if workload.facts or state.history:
        state = replace(state, history=remember(state.history, workload, now))
    if state.history:
        workload = with_history(workload, state.history, tells_apps=config.drain_hook is not None, now=now)
        observation = replace(observation, workload=workload)
    if state.removals or observation.outcome:
        state = replace(state, removals=after_writes(state.removals, observation, now))
    if adoption.held_since and now - adoption.at > config.spec.stable_window_s + INHERITED_HOLDS_S:
        state = replace(state, adoption=replace(adoption, held_since=EMPTY))
    return state, observation


def _survey(pods: tuple[PodState, ...], cordons: Mapping[str, float]) -> tuple[int, frozenset[str]]:
    """Return how many pods count as ready, and which have the lowest deletion cost."""
    ready, lowest_cost = 0, []
    for pod in pods:
        if pod.serving and pod.uid not in cordons:
            ready += 1
        if pod.has_lowest_cost:
            lowest_cost.append(pod.uid)
    return ready, frozenset(lowest_cost) if lowest_cost else NO_PODS


def _result(before: RevisionState, observation: Observation, count: Count, plan: RemovalPlan) -> Result:
    state = RevisionState(
        adoption=before.adoption,
        lifecycle=count.lifecycle,
        window=count.window,
        backlog=count.backlog,
        delay=count.delay,
        unrouted=count.unrouted,
        pause=count.pause,
        wanted=count.wanted,
        history=before.history,
        removals=plan.state,
    )
    actions = Actions(
        cordons=plan.cordons,
        replicas=plan.replicas,
        fence=plan.fence,
        lowest_cost=plan.lowest_cost,
        resizes=EMPTY,
        scrape_after=plan.scrape_after,
        clear_windows=count.released and observation.load.has_data,
        events=(),
        next_change=count.next_change,
        recheck_at=plan.recheck_at,
        removal_statuses=plan.statuses,
        delete=plan.delete,
    )
    explanation = Explanation(
        want=count.want,
        cause=count.cause,
        desired=count.desired,
        excess_burst_capacity=count.excess_burst_capacity,
        serve=count.serve,
        stage=plan.stage,
        lifecycle=count.lifecycle,
        window_pods=count.window.pods,
        backlog_pods=count.backlog.pods if count.backlog else 0,
        panicking=count.window.last_surge_at is not None,
        entries=observation.config.entries,
        answers=observation.answers,
        raises_as_fence=plan.raises_as_fence,
        delays_scale_down=count.delay is not None and bool(count.delay.peaks),
        waits_for_requests=count.unrouted is not None and not count.unrouted.max_hold_reached,
    )
    return Result(state, actions, explanation)


def _with_budget(result: Result, observation: Observation, plan: RemovalPlan) -> Result:
    """No count is written that has not been reserved. A reservation that is not used is cancelled by a fence."""
    actions, workload, want = result.actions, observation.workload, result.explanation.want
    assert observation.allowance
    assert result.state.wanted
    reserved = observation.allowance.reserved
    if actions.replicas is None:
        actions = replace(actions, fence=actions.fence or reserved > workload.replicas >= want)
    elif actions.replicas > max(workload.replicas, reserved):
        actions = replace(actions, replicas=None)
    demand = demand_of(
        observation.config,
        result.state.wanted,
        want=want,
        stage=plan.stage,
        held=plan.held_victims,
        pods=len(workload.all_pods),
    )
    return replace(result, actions=replace(actions, demand=demand))


def _with_pause(result: Result, observation: Observation) -> Result:
    assert result.state.pause
    pause = after_plan(result.state.pause, observation.workload.replicas, result.actions.replicas)
    return replace(result, state=replace(result.state, pause=pause))


def _with_resizes(result: Result, before: RevisionState, observation: Observation, now: float) -> Result:
    assert observation.memory
    refused = observation.outcome.refused_resizes if observation.outcome else EMPTY
    failed, resizes = plan_resizes(before.failed_resizes, observation.memory, refused, now)
    return Result(
        replace(result.state, failed_resizes=failed),
        replace(result.actions, resizes=resizes),
        replace(result.explanation, failed_resizes=failed),
    )


def _with_retry(result: Result, observation: Observation, failed: Sequence[int], now: float) -> Result:
    retries = (at for place in failed if (at := retry_at(observation.answers[place])) is not None and at > now)
    recheck_at = earliest(result.actions.recheck_at, min(retries, default=now + POLL_S))
    return replace(result, actions=replace(result.actions, recheck_at=recheck_at))


def _with_drain_calls(result: Result, observation: Observation, now: float) -> Result:
    config, workload, actions, history = observation.config, observation.workload, result.actions, result.state.history
    assert history
    stop = apps_to_stop(workload, actions.cordons, reachable=config.spec.reachable)
    calls, plan = plan_calls(history.calls, workload.facts, hook=config.drain_hook, stop=stop, now=now)
    return replace(
        result,
        state=replace(result.state, history=replace(history, calls=calls)),
        actions=replace(actions, drain_calls=plan, recheck_at=earliest(actions.recheck_at, plan.recheck_at)),
    )


def _with_pods_and_failures(
    result: Result, observation: Observation, plan: RemovalPlan, *, failed: Sequence[int], now: float
) -> Result:
    config, pods, answers = observation.config, observation.workload.all_pods, observation.answers
    failures = (f"{config.entries[place].name} {freshness.failure_of(answers[place], now)}" for place in failed)
    explanation = replace(
        result.explanation,
        awaits_readings=plan.stage is not Stage.STEADY or bool(plan.state and plan.state.requested.cordons),
        pod_names={pod.uid: pod.name for pod in pods},
        started={pod.uid for pod in pods if pod.started},
        held=plan.held,
        plugin_failures=[*failures, *config.faults] if failed else config.faults,
        unreadable=freshness.unreadable_pods(pods, now) if config.acts_on_metrics else EMPTY,
    )
    return replace(result, explanation=explanation)


def _with_events(
    result: Result, before: RevisionState, observation: Observation, *, count: Count, plan: RemovalPlan
) -> Result:
    events, announced = new_events(
        before, observation, count=count, plan=plan, failed_resizes=result.state.failed_resizes
    )
    if not (events or announced):
        return result
    return Result(
        replace(result.state, announced=announced), replace(result.actions, events=events), result.explanation
    )
