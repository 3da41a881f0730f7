"""Recording a second of load and deciding, for many revisions: all rows at once, beside a loop over them."""

import sys
from collections.abc import Sequence
from statistics import median
from time import perf_counter

import numpy as np

from decider.counting.spec import Spec
from decider.counting.table import Table

TARGET_MS = 5


def tick_ms(revisions: int, ticks: int, *, one_by_one: bool = False) -> float:
    table, chance = Table(), np.random.default_rng(1)
    for _ in range(revisions):
        table.add(Spec(), 0)
    parts: Sequence[slice] = [slice(row, row + 1) for row in range(revisions)] if one_by_one else [table.all_rows]
    usual, times = chance.exponential(100, revisions), []
    for second in range(1, ticks + 1):
        loads = usual * chance.uniform(0.5, 1.5, revisions)
        table.facts.ready[table.all_rows] = table.facts.replicas[table.all_rows] = table.lifecycle.want[table.all_rows]
        began = perf_counter()
        for rows in parts:
            table.windows.record(rows, loads[rows], second)
            table.tick(rows, second)
            table.note_backlog(rows, second)
            table.settle(rows, second)
        times.append(perf_counter() - began)
    return median(times) * 1000


def main() -> None:
    few, many, looped = tick_ms(1000, 120), tick_ms(10_000, 120), tick_ms(10_000, 3, one_by_one=True)
    print(f"1,000 revisions: {few:.2f} ms\n10,000: {many:.2f} ms, {many / few:.1f} times as long")
    print(f"10,000, one by one: {looped:,.0f} ms, {looped / many:,.0f} times as long")
    sys.exit(many > TARGET_MS)


if __name__ == "__main__":
    main()
