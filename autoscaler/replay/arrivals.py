"""From a trace's rows to the traffic that is replayed. Every policy gets the same arrivals."""

import zlib
from collections.abc import Callable
from functools import partial

import numpy as np

from autoscaler.replay.flow import Demand, Flow
from autoscaler.replay.requests import SHORTEST_S, Requests
from autoscaler.replay.scenario import Scenario, Spread
from autoscaler.replay.trace import Function
from autoscaler.replay.traffic import Traffic

# Requests in the average minute that has any.
HEAVY = 120


def is_heavy(function: Function) -> bool:
    return function.counts is not None and function.counts.sum() > HEAVY * max(
        int(np.count_nonzero(function.counts)), 100
    )


def weight(function: Function) -> float:
    """Roughly the bytes that replaying it takes, over 50."""
    if is_heavy(function):
        return float(function.times[-1])
    return float(len(function.times) if function.counts is None else function.counts.sum())


def traffic_maker(function: Function, scenario: Scenario) -> Callable[..., Traffic]:
    """Takes a revision's spec, and `counts_requests`."""
    times, durations, counts = function.times, function.durations, function.counts
    chance = np.random.default_rng([scenario.seed, zlib.crc32(function.name.encode())])
    if counts is None:
        return partial(Requests, times, durations, limit=scenario.concurrency)
    if is_heavy(function):
        return partial(Flow, _by_second(function, counts, scenario.spread, chance), limit=scenario.concurrency)
    if scenario.spread == "random":
        offsets = chance.random(int(counts.sum()))
    else:
        place = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        offsets = place / np.repeat(counts, counts) * (scenario.spread == "even")
    arrivals = np.repeat(times, counts) + 60 * offsets
    order = np.argsort(arrivals, kind="stable")
    return partial(Requests, arrivals[order], np.repeat(durations, counts)[order], limit=scenario.concurrency)


def _by_second(function: Function, counts: np.ndarray, spread: Spread, chance: np.random.Generator) -> Demand:
    if spread == "random":
        parts = chance.multinomial(counts, np.full(60, 1 / 60))
    else:
        shares = np.arange(1, 61) / 60 if spread == "even" else np.ones(60)
        parts = np.diff(np.ceil(counts[:, None] * shares), prepend=0)
    seconds = (function.times.astype(np.int64)[:, None] + np.arange(60)).ravel()
    arrivals = np.bincount(seconds, parts.ravel())
    work = np.bincount(seconds, (parts * np.maximum(function.durations, SHORTEST_S)[:, None]).ravel())
    # A second with no arrival takes the duration of the last that had one.
    last = np.maximum.accumulate(np.where(arrivals > 0, np.arange(len(arrivals)), np.argmax(arrivals > 0)))
    return Demand(arrivals, work[last] / arrivals[last])
