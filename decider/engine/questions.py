"""When each plugin is asked, and what it is shown of the step's own results."""

import math
from collections.abc import Collection

from decider.counting.averages import TICK_S, tick_after
from decider.counting.backlog import BacklogCount
from decider.counting.window import WindowCount
from decider.engine.observation import Answer, Observation
from decider.plugins.snapshot import Load
from decider.value import Value

FIRST_RETRY_S = 1.0
LONGEST_RETRY_S = 30.0
# A worker's answer leads to another step, which must not lead straight to another call.
SHORTEST_INTERVAL_S = 0.5


class Question(Value, frozen=True):
    """The driver asks these entries of the policy, and steps again at once. The driver waits for no answer."""

    entries: list[int]
    # When the oldest of the readings that the plugins will see began.
    read_at: float | None
    observation: Observation
    window: WindowCount
    backlog: BacklogCount | None
    # Pod UIDs.
    cordoned: Collection[str]
    held: Collection[str]

    def load(
        self,
        history: tuple[float, ...],
        *,
        service_time_s: float | None,
        start_time_s: float | None,
        schedule_time_s: float | None = None,
        work: float = 0,
    ) -> Load:
        observation = self.observation
        spec = observation.config.spec
        return Load(
            stable=observation.load.stable,
            panic=observation.load.panic,
            panicking=self.window.last_surge_at is not None,
            target=spec.target,
            utilization=spec.target / spec.total,
            window_s=float(spec.stable_window_s),
            history=history,
            waiting=observation.waiting,
            running=observation.running,
            slots=spec.slots,
            window_pods=self.window.pods,
            backlog_pods=self.backlog.pods if self.backlog else 0,
            service_time_s=service_time_s,
            start_time_s=start_time_s,
            schedule_time_s=schedule_time_s,
            work=work,
        )


def recommenders_to_ask(observation: Observation, now: float) -> list[int]:
    config, due = observation.config, []
    for place in config.recommenders:
        answer = observation.answers[place]
        asked_at, loaded_at = answer.asked_at, observation.loaded_at
        if asked_at is not None:
            if now <= asked_at:
                continue
            if config.reuses_answers and not observation.waiting and (valid := _valid_until(answer, observation)):
                idle_until, loaded_until = valid
                if now < (loaded_until if loaded_at is None or loaded_at > asked_at else idle_until):
                    continue
        if _may_ask(answer, now, at_once=not config.entries[place].remote):
            due.append(place)
    return due


def others_to_ask(
    places: tuple[int, ...], observation: Observation, *, read_at: float | None, needed_after: float | None, now: float
) -> list[int]:
    """Guards or scorers. One whose answer the scale-down waits for is asked as soon as the readings are new enough."""
    due = []
    if read_at is None or (needed_after is not None and read_at < needed_after):
        needed_after = None
    for place in places:
        answer = observation.answers[place]
        awaited = needed_after is not None and (answer.read_at is None or answer.read_at < needed_after)
        if _may_ask(answer, now, at_once=awaited or not observation.config.entries[place].remote):
            due.append(place)
    return due


def next_question_at(observation: Observation, now: float) -> tuple[float, float]:
    """Bounds for `NextChange`: when to ask the recommenders again if no request comes, and if one does."""
    config, next_tick = observation.config, tick_after(now)
    assumes_load = not (config.reuses_answers or observation.is_asleep)
    idle_at = loaded_at = math.inf
    for place in config.recommenders:
        valid = _valid_until(observation.answers[place], observation)
        # A worker's answer is unsure once it is old, and its next one comes too late for the step that asks.
        if not valid or (assumes_load and config.entries[place].remote):
            return next_tick, -math.inf
        idle_until, loaded_until = valid
        idle_at = idle_until if idle_until < idle_at else idle_at
        loaded_at = loaded_until if loaded_until < loaded_at else loaded_at
    at = loaded_at if assumes_load else idle_at
    return at if at > next_tick else next_tick, loaded_at


def retry_at(answer: Answer) -> float | None:
    if not answer.failure or answer.answered_at is None:
        return None
    return answer.answered_at + min(FIRST_RETRY_S * 2.0 ** min(answer.failures_in_a_row - 1, 10), LONGEST_RETRY_S)


def _may_ask(answer: Answer, now: float, *, at_once: bool) -> bool:
    if answer.pending_since is not None:
        return False
    if answer.asked_at is None:
        return True
    if now <= answer.asked_at or (answer.failure and now < (retry_at(answer) or now)):
        return False
    return at_once or now - answer.asked_at >= SHORTEST_INTERVAL_S


def _valid_until(answer: Answer, observation: Observation) -> tuple[float, float] | None:
    """Until when an answer stands if no request comes, and if one does."""
    value, changed_at = answer.value, observation.signals_changed_at
    if value is None or answer.asked_at is None or (changed_at is not None and answer.asked_at < changed_at):
        return None
    asked_at = answer.asked_at if answer.pending_since is None else answer.pending_since
    # No later than the history reaches back, or the plugin would miss some load.
    under_load_s = min(value.valid_for_s, value.valid_under_load_s, observation.config.spec.stable_window_s - TICK_S)
    return asked_at + value.valid_for_s, asked_at + under_load_s
