"""Knative's count from the stable and panic averages."""

import math

from decider.counting.averages import Averages
from decider.counting.rates import rate_limits
from decider.counting.spec import Spec
from decider.value import Value


class WindowCount(Value, frozen=True):
    pods: int = 0
    # In panic mode: the time of the last surge, and the highest count since the panic began.
    last_surge_at: float | None = None
    peak: int = 0
    # The tick, settings and ready pods (at least one) that the count was worked out from.
    at: float = -math.inf
    spec: Spec | None = None
    ready: int = 1
    replaced: int = 0
    # Later ticks give the same result while low < stable average <= high, and panic average <= panic_high.
    stable_low: float = -math.inf
    stable_high: float = 0.0
    panic_high: float = 0.0
    # The averages ask for more, because they count a queue that `backlog` has damped.
    is_damped: bool = False


def count_after_restart(pods: int, now: float) -> WindowCount:
    """Begin in panic mode: empty windows say nothing about the load that the running pods were started for."""
    return WindowCount(pods=pods, last_surge_at=now, peak=pods) if pods > 1 else WindowCount()


def next_window_count(
    before: WindowCount, spec: Spec, load: Averages, ready: int, replaced: int = 0, most: int | None = None
) -> WindowCount:
    """The count after this tick. The count moves only once for each tick, however many steps there are."""
    at = load.at
    if at <= before.at:
        return before
    target, last_surge_at = spec.target, before.last_surge_at
    stable_need = math.ceil(load.stable / target)
    # The fewest pods whose need counts as a surge.
    surge = math.ceil(spec.panic_threshold * (ready or 1) - 1e-9)
    pods, peak, is_damped = 0, before.peak, False
    if load.has_data:
        panic_need, limits = math.ceil(load.panic / target), rate_limits(spec, ready, replaced)
        if panic_need >= surge:
            last_surge_at = at
        # The stable average trails a surge by a full window; leaving sooner sheds pods too early.
        elif last_surge_at is not None and at > last_surge_at + spec.stable_window_s:
            last_surge_at = None
            peak = 0
        need = stable_need if last_surge_at is None or stable_need > panic_need else panic_need
        if most is not None and need > most:
            need, is_damped = most, True
        pods = _limited(need, limits, spec)
        if last_surge_at is not None:
            pods = peak = max(peak, pods)
    return WindowCount(
        pods=pods,
        last_surge_at=last_surge_at,
        peak=peak,
        at=at,
        spec=spec,
        ready=ready or 1,
        replaced=replaced,
        stable_low=stable_need * target - target,
        stable_high=stable_need * target,
        panic_high=(surge - 1 if last_surge_at is None or surge <= peak else peak) * target,
        is_damped=is_damped,
    )


def _limited(need: int, limits: tuple[int, int], spec: Spec) -> int:
    """Keep a count within the rates, and at the activation scale while there is any need."""
    fewest, most = limits
    pods = fewest if need < fewest else most if need > most else need
    return spec.activation_scale if need and pods < spec.activation_scale else pods
