"""A replay as one HTML page that needs nothing else."""

import io
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from html import escape
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from autoscaler.kube.durations import format_duration
from autoscaler.replay.scenario import CHART_POINTS, Scenario
from autoscaler.replay.summary import COLUMNS, Outcome
from autoscaler.replay.trace import Trace
from decider.plugins.answers import one_line

# Told apart with any kind of colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
DASHES = ("-", "--", "-", ":", "-.")
UNITS = (("Days", 86_400), ("Hours", 3600), ("Minutes", 60))
MARKERS = "osD^v"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 60em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin-top: 2em }
div { overflow-x: auto } svg { width: 100%; height: auto }
p { color: #555 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .35em .7em; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
"""


def page(
    name: str, trace: Trace, scenario: Scenario, annotations: Mapping[str, str], outcomes: Sequence[Outcome]
) -> str:
    facts = [
        (
            f"{len(trace.functions):,} function{'s' * (len(trace.functions) > 1)} over "
            f"{format_duration(round(trace.span_s))}"
        ),
        f"pods start in {format_duration(scenario.start_s)}",
        f"concurrency {scenario.concurrency or 'unlimited'}",
        f"warm-up {format_duration(scenario.warm_up_s)}",
        f"spread {scenario.spread}, seed {scenario.seed}",
        *(f"{key}={value}" for key, value in annotations.items()),
    ]
    header = "".join(f"<th>{title}</th>" for title in ("Policy", *(title for title, _ in COLUMNS.values())))
    rows = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in each.cells())}</tr>" for each in outcomes)
    settings: Any = {
        "svg.fonttype": "none",
        "svg.hashsalt": "podtide",
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(settings):
        costs, timeline = _svg(_costs(outcomes)), _svg(_timeline(trace, scenario, outcomes))
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Replay of {escape(name)}</title><style>{STYLE}</style>
<h1>Replay of {escape(name)}</h1>
<p>{escape("; ".join(facts))}. The pods are modelled; the decisions are podtide's own.</p>
<div><table><tr>{header}</tr>{rows}</table></div>
<h2>Cost against cold starts</h2><p>Nearer the bottom left is better.</p>{costs}
<h2>Over time</h2><p>Means, for all functions together. A shaded warm-up is left out of the figures.</p>{timeline}
</html>
"""


def _costs(outcomes: Sequence[Outcome]) -> Figure:
    figure = Figure((9, 3.2), layout="constrained")
    axes = figure.subplots()
    for number, each in enumerate(outcomes):
        look: Any = {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}
        axes.plot(
            each.total.cold_starts,
            each.total.pod_seconds / 3600,
            **look,
            linestyle="",
            markersize=11,
            fillstyle="none",
            markeredgewidth=2,
            clip_on=False,
        )
    axes.set(xlabel="Cold starts", ylabel="Pod-hours")
    axes.set_xlim(0, 1.08 * max(1, *(each.total.cold_starts for each in outcomes)))
    axes.set_ylim(0, 1.15 * max(1, *(each.total.pod_seconds for each in outcomes)) / 3600)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    _finish(figure, [axes], axes, outcomes)
    return figure


def _timeline(trace: Trace, scenario: Scenario, outcomes: Sequence[Outcome]) -> Figure:
    figure = Figure((9, 6.5), layout="constrained")
    load, pods, waits = figure.subplots(3, sharex=True)
    unit, unit_s = next((pair for pair in UNITS if trace.span_s >= 3 * pair[1]), ("Seconds", 1))
    step_s = max(trace.span_s, 1) / CHART_POINTS
    times = (np.arange(CHART_POINTS) + 0.5) * step_s / unit_s
    load.fill_between(times, outcomes[0].total.load_chart / step_s, color="#888", linewidth=0)
    for number, each in enumerate(outcomes):
        for axes, seconds in ((pods, each.total.pods_chart), (waits, each.total.wait_chart)):
            axes.plot(
                times,
                seconds / step_s,
                color=COLOURS[number % len(COLOURS)],
                linestyle=DASHES[number % len(DASHES)],
                linewidth=1.2,
            )
    for axes, label in ((load, "Load (requests at once)"), (pods, "Pods"), (waits, "Requests waiting")):
        axes.set(ylabel=label, ylim=(0, None), xlim=(0, CHART_POINTS * step_s / unit_s))
        axes.axvspan(0, scenario.warm_up_s / unit_s, color="#000", alpha=0.07, linewidth=0)
    since = f" since {datetime.fromtimestamp(trace.origin, UTC):%Y-%m-%d %H:%M} UTC" if trace.origin > 10**8 else ""
    waits.set_xlabel(unit + since)
    _finish(figure, [load, pods, waits], pods, outcomes)
    return figure


def _finish(figure: Figure, every: list[Axes], labelled: Axes, outcomes: Sequence[Outcome]) -> None:
    for axes in every:
        axes.grid(alpha=0.25)
    names = [one_line(each.policy)[-40:] for each in outcomes]
    figure.legend(labelled.lines, names, loc="outside upper center", ncols=min(len(names), 4), frameon=False)
    figure.align_ylabels()


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
