"""The recommenders' answers as one piece of advice."""

from functools import lru_cache

from decider.counting.backlog import BacklogCount
from decider.counting.cause import Cause
from decider.counting.desired import IDLE, Advice
from decider.counting.window import WindowCount
from decider.engine.freshness import is_unsure
from decider.engine.observation import Observation


def advise(observation: Observation, window: WindowCount, backlog: BacklogCount | None, now: float) -> Advice:
    """The largest count wins, and of equal ones the first."""
    config = observation.config
    pods, cause, window_pods, window_cause = 0, IDLE, 0, IDLE
    if config.window_shortcut and window.pods:
        window_pods, window_cause = window.pods, _window_cause(config.window_shortcut, window.pods, window, observation)
    if config.backlog_shortcut and backlog:
        pods, cause = backlog.pods, _backlog_cause(config.backlog_shortcut, backlog)

    hold, release, wants_pods = observation.lacks_signal and config.spec.reachable, False, False
    at_most, wants_standby = None, False
    for place in config.recommenders:
        entry, answer = config.entries[place], observation.answers[place]
        # With no route, only its last requests keep a revision up. A queue's consumer would otherwise never end.
        if entry.shadow or not (config.spec.reachable or entry.follows):
            continue
        hold = hold or is_unsure(entry, answer, now)
        if (value := answer.value) is None:
            continue
        hold, release = hold or value.hold, release or value.release
        if value.at_most:
            at_most = min(value.at_most, at_most or value.at_most)
        if value.standby and config.standby:
            wants_standby = wants_standby or value.pods > 0
            continue
        if entry.follows == "window_pods":
            if value.pods > window_pods:
                window_pods, window_cause = value.pods, _window_cause(entry.name, value.pods, window, observation)
        elif value.pods > pods:
            pods = value.pods
            cause = (
                _backlog_cause(entry.name, backlog) if entry.follows else _asks(entry.name, pods == 1, entry.signals)
            )
        # A count that only follows past requests does not stand in the way of a release.
        wants_pods = wants_pods or bool(value.pods and not entry.follows)
    return Advice(
        pods=pods,
        cause=cause,
        window_pods=window_pods,
        window_cause=window_cause,
        hold=hold,
        release=release and not (hold or wants_pods),
        at_most=at_most,
        wants_standby=wants_standby,
    )


def _window_cause(name: str, pods: int, window: WindowCount, observation: Observation) -> Cause:
    if window.is_damped:
        return Cause(name, f"{name} asks for them, and no more, since waiting for a busy pod is about as quick")
    if window.last_surge_at is None:
        return _asks(name, pods == 1)
    until = window.last_surge_at + observation.config.spec.stable_window_s + 1
    return Cause(name, f"{name} asks for them, and panic mode allows no fewer", until)


def _backlog_cause(name: str, backlog: BacklogCount | None) -> Cause:
    text = f"{name} asked for them when requests queued"
    if backlog and backlog.undamped > backlog.pods:
        text += f", and not for {backlog.undamped}, since waiting for a busy pod is about as quick as starting one"
    return Cause(name, text, backlog.until if backlog else None)


@lru_cache(maxsize=1024)
def _asks(name: str, one: bool, signals: tuple[str, ...] = ()) -> Cause:
    basis = f", on {' and '.join(signals)}" if signals else ""
    return Cause(name, f"{name} asks for {'it' if one else 'them'}{basis}")
