"""A replay's figures, as JSON and as a table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from rich import box
from rich.table import Column, Table
from rich.text import Text

from autoscaler.replay.scenario import Tally
from decider.plugins.answers import one_line

# Each figure's title and format.
COLUMNS = {
    "requests": ("Requests", ","),
    "cold_starts": ("Cold starts", ","),
    "wait_mean_s": ("Mean wait (s)", ".3f"),
    "wait_p99_s": ("p99 wait (s)", ".3g"),
    "pod_seconds": ("Pod-seconds", ",.0f"),
    "pods_created": ("Pods created", ","),
    "busy_pods_removed": ("Busy pods removed", ","),
}


class Outcome(NamedTuple):
    policy: str
    total: Tally

    @classmethod
    def of(cls, policy: str, by_function: Mapping[str, Tally]) -> Self:
        return cls(policy, sum(by_function.values(), Tally()))

    def figures(self) -> dict[str, str | float]:
        total = self.total
        return {
            "policy": self.policy,
            "requests": total.requests,
            "cold_starts": total.cold_starts,
            "pod_seconds": round(total.pod_seconds, 3),
            "pods_created": total.pods_created,
            "busy_pods_removed": total.busy_pods_removed,
            "wait_seconds": round(total.wait_seconds, 3),
            "wait_mean_s": round(total.wait_seconds / max(total.requests, 1), 6),
            "wait_p50_s": total.wait_quantile_s(0.5),
            "wait_p99_s": total.wait_quantile_s(0.99),
            "wait_max_s": max(total.waits, default=0.0),
        }

    def cells(self) -> list[str]:
        figures = self.figures()
        return [one_line(self.policy), *(format(figures[name], form) for name, (_, form) in COLUMNS.items())]


def table(outcomes: Sequence[Outcome]) -> Table:
    columns = (Column(title, justify="right", overflow="fold") for title, _ in COLUMNS.values())
    result = Table(
        Column("Policy", overflow="fold"),
        *columns,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        collapse_padding=True,
        pad_edge=False,
    )
    for outcome in outcomes:
        result.add_row(*map(Text, outcome.cells()))
    return result
