"""Splits a replay into batches that fit in memory, and runs them on all cores."""

import gc
import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from autoscaler.tools.replay.arrivals import weight
from autoscaler.tools.replay.policies import Recipe
from autoscaler.tools.replay.rounds import Run, simulate
from autoscaler.tools.replay.scenario import Scenario, Tally
from autoscaler.tools.traces.trace import Trace

# For all the batches that run at once, so that more cores need little more memory.
WEIGHT_AT_ONCE = 8e6
BATCH_ROWS = 2000
# Below this weight, starting processes takes longer than the work.
LIGHT_WEIGHT = 20_000
# Each process takes about 50 MB before its batch.
MOST_PROCESSES = 16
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
    count = min(math.ceil(max(total / WEIGHT_AT_ONCE, len(runs) / BATCH_ROWS / processes)) * processes, len(runs))
    # Runs are dealt out by policy and then by weight, so that each batch gets its share of the slow ones.
    order = sorted(range(len(runs)), key=lambda number: (runs[number].recipe.name, weights[runs[number].service]))
    batches = [order[first::count] for first in range(count)]
    jobs = [(*_only_used(trace, [runs[number] for number in batch]), scenario) for batch in batches]
    outcomes = _in_turn(jobs, progress) if processes == 1 else _in_parallel(jobs, processes, progress)
    progress(1)
    by_number = dict(zip(chain(*batches), chain(*outcomes), strict=True))
    return [by_number[number] for number in range(len(runs))]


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
