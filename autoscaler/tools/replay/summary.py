"""A replay's figures, as JSON and as a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from rich import box
from rich.table import Column, Table
from rich.text import Text

from autoscaler.tools.replay.scenario import Tally
from decider.plugins.answers import one_line

# Each figure's title and format.
COLUMNS = {
    "requests": ("Requests", ","),
    "cold_starts": ("Cold starts", ","),
    "wait_mean_s": ("Mean wait (s)", ".3f"),
    "wait_p99_s": ("p99 wait (s)", ".3g"),
    "pod_seconds": ("Pod-seconds", ",.0f"),
    "standby_seconds": ("Standby seconds", ",.0f"),
    "pods_created": ("Pods created", ","),
    "pods_woken": ("Pods woken", ","),
    "busy_pods_removed": ("Busy pods removed", ","),
}
STANDBY_COLUMNS = ("standby_seconds", "pods_woken")


class Outcome(NamedTuple):
    policy: str
    total: Tally
    by_service: Mapping[str, Tally] = MappingProxyType({})

    @classmethod
    def of(cls, policy: str, by_service: Mapping[str, Tally]) -> Self:
        return cls(policy, sum(by_service.values(), Tally()), by_service)

    def figures(self) -> dict[str, Any]:
        total = self.total
        return {
            "policy": self.policy,
            "requests": total.requests,
            "cold_starts": total.cold_starts,
            "pod_seconds": round(total.pod_seconds, 3),
            "standby_seconds": round(total.standby_seconds, 3),
            "pods_created": total.pods_created,
            "pods_woken": total.pods_woken,
            "busy_pods_removed": total.busy_pods_removed,
            "wait_seconds": round(total.wait_seconds, 3),
            "wait_mean_s": round(total.wait_seconds / max(total.requests, 1), 6),
            "wait_p50_s": total.wait_quantile_s(0.5),
            "wait_p99_s": total.wait_quantile_s(0.99),
            "wait_max_s": max(total.waits, default=0.0),
        }

    def service_figures(self) -> list[dict[str, Any]]:
        return [{"function": name, **self.of_service(name).figures()} for name in self.by_service]

    def of_service(self, name: str) -> "Outcome":
        return Outcome(self.policy, self.by_service[name])

    def cells(self, columns: Iterable[str]) -> list[str]:
        figures = self.figures()
        return [one_line(self.policy), *(format(figures[name], COLUMNS[name][1]) for name in columns)]


def has_standby(outcomes: Sequence[Outcome]) -> bool:
    return any(each.total.standby_seconds for each in outcomes)


def columns_of(outcomes: Sequence[Outcome]) -> dict[str, str]:
    """The title of each figure to show."""
    hidden = () if has_standby(outcomes) else STANDBY_COLUMNS
    return {name: title for name, (title, _) in COLUMNS.items() if name not in hidden}


def service_rows(outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Outcome]]:
    return ((name, each.of_service(name)) for name in outcomes[0].by_service for each in outcomes)


def table(outcomes: Sequence[Outcome]) -> Table:
    columns = columns_of(outcomes)
    return text_table(["Policy"], columns.values(), (each.cells(columns) for each in outcomes))


def service_table(outcomes: Sequence[Outcome]) -> Table:
    columns = columns_of(outcomes)
    rows = ([name, *each.cells(columns)] for name, each in service_rows(outcomes))
    return text_table(["Function", "Policy"], columns.values(), rows)


def text_table(names: Iterable[str], figures: Iterable[str], rows: Iterable[Iterable[str]]) -> Table:
    """With columns of names on the left, and of figures on the right."""
    result = Table(
        *(Column(title, overflow="fold") for title in names),
        *(Column(title, justify="right", overflow="fold") for title in figures),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        collapse_padding=True,
        pad_edge=False,
    )
    for row in rows:
        result.add_row(*map(Text, row))
    return result
