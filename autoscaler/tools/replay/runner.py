"""Splits a replay into batches that fit in memory, and runs them on all cores."""

import gc
import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any

from autoscaler.tools.replay.arrivals import is_heavy, weight
from autoscaler.tools.replay.policies import Recipe
from autoscaler.tools.replay.rounds import Run, simulate
from autoscaler.tools.replay.scenario import Scenario, Tally
from autoscaler.tools.traces.trace import Trace

# For all the batches that run at once, so that more cores need little more memory.
WEIGHT_AT_ONCE = 1.2e7
BATCH_ROWS = 2000
# Below this weight, starting processes takes longer than the work.
LIGHT_WEIGHT = 20_000
# Each process takes about 50 MB before its batch.
MOST_PROCESSES = 16
# With fewer Services than this for each process, whole Services would load the processes unevenly.
SERVICES_TO_SPREAD = 16
POLL_S = 0.2

Job = tuple[Trace, list[Run], Scenario]
_shares: Any = None


def replay(
    trace: Trace, recipes: Sequence[Recipe], scenario: Scenario, progress: Callable[[float], None] = lambda share: None
) -> list[dict[str, Tally]]:
    """Return, for each policy, a tally for each Service."""
    places = range(len(trace.services))
    tallies = iter(replay_runs(trace, [Run(place, each) for each in recipes for place in places], scenario, progress))
    return [{service.name: next(tallies) for service in trace.services} for _ in recipes]


def replay_runs(
    trace: Trace, runs: Sequence[Run], scenario: Scenario, progress: Callable[[float], None] = lambda share: None
) -> list[Tally]:
    if not runs:
        return []
    weights = {place: weight(trace.services[place]) for place in {run.service for run in runs}}
    total = sum(weights[run.service] for run in runs)
    cores = min(
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, MOST_PROCESSES
    )
    processes = min(cores, len(runs), math.ceil(total / LIGHT_WEIGHT) or 1)
    batches = _batches(trace, runs, weights, processes)
    jobs = [(*_only_used(trace, [runs[number] for number in batch]), scenario) for batch in batches]
    outcomes = _in_turn(jobs, progress) if processes == 1 else _in_parallel(jobs, processes, progress)
    progress(1)
    by_number = dict(zip(chain(*batches), chain(*outcomes), strict=True))
    return [by_number[number] for number in range(len(runs))]


def _batches(trace: Trace, runs: Sequence[Run], weights: Mapping[int, float], processes: int) -> list[list[int]]:
    """The numbers of the runs, dealt out by weight, so that each batch gets its share of the slow ones."""
    if len(weights) < SERVICES_TO_SPREAD * processes:
        order = sorted(range(len(runs)), key=lambda number: (runs[number].recipe.name, weights[runs[number].service]))
        hands = [[number] for number in order]
    else:
        # A Service's runs stay together, since its arrivals are then worked out once.
        order = sorted(range(len(runs)), key=lambda number: (weights[runs[number].service], runs[number].service))
        hands = [list(numbers) for _, numbers in groupby(order, lambda number: runs[number].service)]
    total = 0.0
    for hand in hands:
        place = runs[hand[0]].service
        # The runs of a heavy Service share its arrays.
        total += weights[place] * (1 if is_heavy(trace.services[place]) else len(hand))
    count = min(math.ceil(max(total / WEIGHT_AT_ONCE, len(runs) / BATCH_ROWS / processes)) * processes, len(hands))
    return [list(chain(*hands[first::count])) for first in range(count)]


def _only_used(trace: Trace, runs: list[Run]) -> tuple[Trace, list[Run]]:
    places = {place: new for new, place in enumerate({run.service for run in runs})}
    services = tuple(trace.services[place] for place in places)
    return replace(trace, services=services), [Run(places[place], recipe) for place, recipe in runs]


def _in_turn(jobs: list[Job], progress: Callable[[float], None]) -> list[list[Tally]]:
    def report(done: int, share: float) -> None:
        progress((done + share) / len(jobs))

    return [simulate(*job, partial(report, done)) for done, job in enumerate(jobs)]


def _in_parallel(jobs: list[Job], processes: int, progress: Callable[[float], None]) -> list[list[Tally]]:
    context = multiprocessing.get_context("spawn")
    shares = context.RawArray("d", len(jobs))
    with context.Pool(processes, _share, (shares,)) as pool:
        running = pool.starmap_async(_run, [(number, *job) for number, job in enumerate(jobs)], chunksize=1)
        while not running.ready():
            running.wait(POLL_S)
            progress(sum(shares) / len(jobs))
        return running.get()


def _share(shares: Any) -> None:
    global _shares
    _shares = shares
    # A replay makes millions of short-lived objects, and no cycles.
    gc.set_threshold(100_000)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _run(number: int, trace: Trace, runs: list[Run], scenario: Scenario) -> list[Tally]:
    return simulate(trace, runs, scenario, lambda share: _shares.__setitem__(number, share))
