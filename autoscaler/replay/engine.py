"""Runs many revisions through one decider table. Each has its own clock, and skips the time in which it is calm."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from autoscaler.replay.arrivals import traffic_maker
from autoscaler.replay.revision import Revision
from autoscaler.replay.scenario import Scenario, Tally
from autoscaler.replay.trace import Trace
from autoscaler.replay.traffic import Steps
from autoscaler.settings.resolve import Settings
from decider.counting.calm import calm, resume_after_calm
from decider.counting.columns import Array
from decider.counting.lifecycle import Phase
from decider.counting.table import Table

ROUNDS_BETWEEN_PROGRESS = 500


def simulate(
    trace: Trace,
    policies: Sequence[Settings],
    scenario: Scenario,
    progress: Callable[[float], None] = lambda share: None,
) -> list[list[Tally]]:
    """Return a tally for each function and, within that, each policy."""
    table, revisions = Table(), []
    for function in trace.functions:
        make = traffic_maker(function, scenario)
        for settings in policies:
            row = table.add(settings.spec, -math.inf)
            table.resume(row, Phase.INACTIVE, -1e9, initialized=True)
            table.facts.proxied_since[row] = -1e9
            traffic = make(settings.spec, counts_requests=settings.counts_requests)
            revisions.append(Revision(function.name, row, settings, traffic, scenario, trace))
    live, rounds = revisions, 0
    while live:
        _decide(table, live)
        live = [revision for revision in live if revision.advance()]
        if (rounds := rounds + 1) % ROUNDS_BETWEEN_PROGRESS == 0:
            progress(1 - sum(max(1 - each.traffic.now / max(trace.span_s, 1), 0) for each in live) / len(revisions))
    tallies = [revision.finish() for revision in revisions]
    return [tallies[start : start + len(policies)] for start in range(0, len(tallies), len(policies))]


def _decide(table: Table, live: list[Revision]) -> None:
    """As the controller's beat does: record, tick, advise, settle and act."""
    facts = table.facts
    state = np.array(
        [
            (
                r.row,
                r.traffic.now,
                r.traffic.waiting,
                r.traffic.running,
                len(r.ready),
                len(r.pods),
                r.reporting,
                r.reported_until,
            )
            for r in live
        ]
    )
    numbers = state[:, 0].astype(np.intp)
    rows = slice(numbers[0], numbers[-1] + 1) if numbers[-1] - numbers[0] + 1 == len(numbers) else numbers
    _, now, waiting, running, facts.ready[rows], facts.replicas[rows], reporting, reported_until = state.T
    # Out of the path, the activator sees no queue.
    proxied = ~table.results.serve[rows]
    facts.waiting[rows], facts.running[rows] = waiting * proxied, running + waiting * ~proxied
    _record(table, live, numbers, now.astype(np.int64), reported_until.astype(np.int64), reporting > 0)
    if (woken := (reporting == 0) & (waiting > 0) & (table.window_count.pods[rows] == 0)).any():
        table.windows.record(numbers[woken], np.ones(woken.sum()), now[woken].astype(np.int64))

    resume_after_calm(table, rows, now)
    table.tick(rows, now)
    table.note_backlog(rows, now)
    for revision in live:
        if revision.panel.advises:
            revision.advise(table)
    table.settle(rows, now)
    facts.proxied_since[rows] = np.where(table.results.serve[rows], np.inf, np.minimum(facts.proxied_since[rows], now))
    outcome = (table.lifecycle.want[rows].astype(int), *calm(table, rows, now), table.backlog_count.pods[rows])
    for revision, *decided in zip(live, *(column.tolist() for column in outcome), strict=True):
        revision.apply(table, *decided)


def _record(table: Table, live: list[Revision], rows: Array, second: Array, since: Array, reporting: Array) -> None:
    lengths = (second - since) * reporting
    width = int(max(np.minimum(lengths, table.windows.stable_s[rows] + 1).max(), 1))
    steps, loads = Steps([], [], []), np.zeros((len(live), width))
    for place, revision in enumerate(live):
        revision.reported_until = int(revision.traffic.now)
        if (given := revision.traffic.report(place, steps, width)) is not None:
            loads[place, width - len(given) :] = given
    if steps.rows:
        places, changes = np.array(steps.rows), np.array(steps.changes)
        offsets = np.maximum(np.array(steps.times) - (second[places] - width), 0)
        # A change counts for the rest of its own second, and in full from the next.
        cells, late, size = places * (width + 1) + offsets.astype(np.intp), offsets % 1, len(live) * (width + 1)
        slopes = np.bincount(cells, changes * (1 - late), size) + np.bincount(cells + 1, changes * late, size)
        loads += slopes.reshape(-1, width + 1)[:, :width].cumsum(axis=1)
    some = lengths > 0
    table.windows.record_stretch(rows[some], loads[some], second[some], lengths[some])
