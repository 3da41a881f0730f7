"""The demo in a terminal of 80 by 24 or more."""

from collections.abc import Sequence

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from autoscaler.sandbox.demo.app import DemoApp
from autoscaler.sandbox.demo.scenario import MOST_PODS, REQUESTS_PER_POD, Scenario, Scene

MARKS = {"waiting": ("·", "dim"), "running": ("▶", "yellow"), "passed": ("✔", "green"), "failed": ("✘", "bold red")}
BARS = " ▁▂▃▄▅▆▇█"
CHART_LABEL_WIDTH = 14


def plain_line(scene: Scene) -> str:
    return f"{'ok' if scene.state == 'passed' else 'FAILED':<7}{scene.title}: {scene.detail}"


def render(scenario: Scenario, width: int) -> Group:
    app = scenario.app
    samples = list(app.history)[-max(1, width - CHART_LABEL_WIDTH) :]
    return Group(
        Text(),
        _scenes(scenario.scenes),
        Text(),
        _chart("requests", app.in_flight, [load for load, _ in samples], MOST_PODS * REQUESTS_PER_POD, "cyan"),
        _chart("pods", len(app.pods), [pods for _, pods in samples], MOST_PODS, "magenta"),
        _pods(scenario),
        _totals(app),
    )


def _scenes(scenes: Sequence[Scene]) -> Table:
    table = Table.grid(Column(no_wrap=True), Column(), padding=(0, 2))
    for scene in scenes:
        mark, style = MARKS[scene.state]
        table.add_row(
            Text(f"{mark} {scene.title}", style), Text(scene.detail, style if scene.state == "failed" else "")
        )
    return table


def _chart(label: str, now: int, values: list[int], top: int, style: str) -> Text:
    bars = "".join(BARS[min(-(-value * (len(BARS) - 1) // top), len(BARS) - 1)] for value in values)
    return Text.assemble(f"{label:<9}{now:>3}".ljust(CHART_LABEL_WIDTH), (bars, style))


def _pods(scenario: Scenario) -> Table:
    app, active = scenario.app, scenario.app.pods
    numbers = (Column(name, justify="right") for name in ("Activity", "Replies"))
    table = Table(Column("Pod", min_width=22), "Node", *numbers, Column("State", min_width=16), box=box.SIMPLE_HEAD)
    for name, pod in app.pod_records.items():
        if name not in active:
            state, style = "removed", "dim"
        elif name == scenario.worker and app.activity.get(name):
            state, style = "background work", "bold blue"
        else:
            state, style = ("ready", "green") if pod.ready else ("starting", "yellow")
        activity = f"{app.activity[name]:g}" if name in app.activity else ""
        table.add_row(name, pod.node, activity, str(app.replies[name]), state, style=style)
    return table


def _totals(app: DemoApp) -> Text:
    failed = Text(f"{len(app.failures)} failed", "bold red" if app.failures else "")
    return Text.assemble(f"{app.replies.total():,} answered, ", failed)
