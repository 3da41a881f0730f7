"""The settings that are tried, in rounds. Each round varies the best of the rounds before; the plainest come first."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from autoscaler.kube.durations import format_duration
from autoscaler.policy.plugins.catalog import built_in_plugins
from autoscaler.policy.settings.keys import POLICY_KEY, PROFILE_KEY
from autoscaler.tools.replay.scenario import Scenario, Tally
from autoscaler.tools.traces.trace import Service
from autoscaler.tools.tuning.aim import Aim
from autoscaler.tools.tuning.current import Changes, Current

DEFAULT_PRICE = float(built_in_plugins()["forecast"].options["cold-start-price"].default or 0)
RETENTION = "scale-to-zero-pod-retention-period"
RETENTIONS_S = (0, 120, 300, 600, 900, 1800, 3600)
DEFAULT_WINDOW_S, SHORT_WINDOW_S = 60, 15
UTILIZATIONS = (90, 80, 70, 60, 50, 40, 30)
DELAYS_S = (0, 60, 300, 900)
# With cold starts a smaller part of the cost than this, there is too little to gain from avoiding more.
COLD_START_SHARE = 0.15
TO_ZERO = {"min-scale": "0", RETENTION: "0s"}


class Case(NamedTuple):
    service: Service
    span_s: float
    current: Current
    aim: Aim
    scenario: Scenario


def ways_to_zero(case: Case, best: Changes, tally: Tally) -> Iterator[Changes]:
    """When the last pod goes: at once, after a while, never, or by forecast."""
    default = _or_default(case, {})
    if case.current.recipe.concurrency:
        # Pods for a queue at once. With no limit there is none.
        yield default
    for retention_s in _likeliest_retentions(case):
        yield {**default, **TO_ZERO, RETENTION: format_duration(retention_s)}
    yield {**default, **TO_ZERO, "min-scale": "1"}
    if not case.current.has_own_policy:
        yield {**TO_ZERO, **_forecast(case.aim.price if case.aim.under_s is None else DEFAULT_PRICE)}
        if case.aim.under_s:
            yield from ({**TO_ZERO, **_latency(case.aim), "min-scale": least} for least in ("0", "1"))


def finer_ways_to_zero(case: Case, best: Changes, tally: Tally) -> Iterator[Changes]:
    if best.get("min-scale") == "1" or _has_latency(best):
        return
    if case.aim.under_s is not None and not case.current.has_own_policy:
        # An objective gives a cold start no price, so the price that just meets it is looked for.
        yield from ({**TO_ZERO, **_forecast(DEFAULT_PRICE * factor)} for factor in (0.25, 4, 16))
    elif _has_forecast(best) and case.aim.cost(tally) > (1 + COLD_START_SHARE) * tally.pod_seconds:
        # Where requests come in clusters, the forecast's chances run low, and a higher price makes up for that.
        yield {**TO_ZERO, **_forecast(2 * case.aim.price)}
    if _uses_one_pod(case, tally) and not _has_forecast(best):
        yield {**_or_default(case, best), "window": format_duration(SHORT_WINDOW_S)}


def utilizations(case: Case, best: Changes, tally: Tally) -> Iterator[Changes]:
    # With no limit, the model's pods take any load, and a higher target would seem to cost nothing.
    if case.current.recipe.concurrency and not (_has_latency(best) or _is_plenty(case, tally)):
        yield from ({**_or_default(case, best), "target-utilization-percentage": str(each)} for each in UTILIZATIONS)


def delays(case: Case, best: Changes, tally: Tally) -> Iterator[Changes]:
    if not (_has_latency(best) or _is_plenty(case, tally)):
        yield from ({**_or_default(case, best), "scale-down-delay": format_duration(each)} for each in DELAYS_S)


def minimums(case: Case, best: Changes, tally: Tally) -> Iterator[Changes]:
    """Pods that are always there are the only answer to a burst that comes quicker than they start."""
    if case.current.recipe.concurrency and not _is_plenty(case, tally):
        mean = tally.pod_seconds / (case.span_s - case.scenario.warm_up_s)
        factors = (0.5, 1) if case.aim.is_met(tally) else (1, 1.5, 2, 3, 5, 8)
        counts = sorted({math.ceil(max(mean, 1) * factor) for factor in factors})
        yield from ({**_or_default(case, best), "min-scale": str(count)} for count in counts)


ROUNDS: tuple[Callable[[Case, Changes, Tally], Iterator[Changes]], ...] = (
    ways_to_zero,
    finer_ways_to_zero,
    utilizations,
    delays,
    minimums,
    utilizations,
)


def _or_default(case: Case, best: Changes) -> Changes:
    return best or ({} if case.current.has_own_policy else {PROFILE_KEY: "default"})


def _uses_one_pod(case: Case, tally: Tally) -> bool:
    """Whether at most one pod is needed. The chart has the seconds of work in each part of the trace."""
    target = case.current.recipe.settings().spec.target
    return bool(tally.load_chart.max() / (case.span_s / len(tally.load_chart)) < target / 4)


def _is_plenty(case: Case, tally: Tally) -> bool:
    """One pod does all the work, and nothing queues for it."""
    return _uses_one_pod(case, tally) and tally.wait_seconds <= tally.cold_starts * case.scenario.start_s


def _has_latency(changes: Changes) -> bool:
    return "use: latency" in changes.get(POLICY_KEY, "")


def _has_forecast(changes: Changes) -> bool:
    return changes.get(PROFILE_KEY) == "predictive" or "use: forecast" in changes.get(POLICY_KEY, "")


def _forecast(price: float) -> Changes:
    if price == DEFAULT_PRICE:
        return {PROFILE_KEY: "predictive"}
    policy = f"recommenders: [window, backlog, {{use: forecast, cold-start-price: {price:.10g}}}]"
    return {PROFILE_KEY: "default", POLICY_KEY: policy}


def _latency(aim: Aim) -> Changes:
    entry = f"use: latency, under: {format_duration(aim.under_s or 0)}, percentile: {aim.percentile:g}"
    return {PROFILE_KEY: "default", POLICY_KEY: f"recommenders: [{{{entry}}}]"}


def _likeliest_retentions(case: Case) -> list[int]:
    """Worked out from the pauses between requests, which is much quicker than replaying each."""
    service, aim = case.service, case.aim
    times = service.times if service.counts is None else service.times[service.counts > 0]
    pauses = np.diff(times)
    if service.counts is not None:
        # A row's requests are spread over its interval.
        each = service.counts[service.counts > 0]
        pauses = pauses - service.interval_s * (each[:-1] / (each[:-1] + 1) - 1 / (each[1:] + 1))
    cold = {kept_s: int((pauses > kept_s + DEFAULT_WINDOW_S).sum()) for kept_s in RETENTIONS_S}
    if aim.under_s is not None:
        allowed = (1 - aim.percentile / 100) * service.requests
        return [kept_s for kept_s in RETENTIONS_S if cold[kept_s] <= allowed][:3]
    price = aim.price + case.scenario.start_s
    costs = {kept_s: np.minimum(pauses, kept_s + DEFAULT_WINDOW_S).sum() + price * cold[kept_s] for kept_s in cold}
    return sorted(sorted(costs, key=lambda kept_s: costs[kept_s])[:2])
