"""`tune`'s result as one HTML page: the fleet's saving, then a row for each Service."""

from collections.abc import Sequence
from html import escape

import numpy as np

from autoscaler.tools.replay.page import Cell, assumptions, document, items, table, text
from autoscaler.tools.replay.scenario import CHART_POINTS, Scenario, Tally
from autoscaler.tools.traces.trace import Trace
from autoscaler.tools.tuning import wording
from autoscaler.tools.tuning.advice import Advice, totals
from autoscaler.tools.tuning.search import held_out_from
from autoscaler.tools.tuning.wording import hours, waits
from decider.load.columns import Array

HELD_OUT = slice(CHART_POINTS * 2 // 3, None)
CHART_HEIGHT = 100
STYLE = """
body { max-width: 80em } h1 { font-size: 1.9em; line-height: 1.2; margin: .2em 0 .7em }
.figures { display: flex; flex-wrap: wrap; gap: .8em; margin: 0 }
.figures div { flex: 1 1 13em; border: 1px solid #ddd; border-radius: 6px; padding: .7em 1em }
dt, small { color: #666 } dd { margin: 0; font-size: 1.35em } dd small { font-size: .7em; margin-left: .3em }
svg { display: block; margin-left: auto; width: 9em; height: 2.2em } .fleet svg { width: 100%; height: 7em }
svg * { vector-effect: non-scaling-stroke; stroke-linejoin: round }
.load { fill: #bbb } .before { fill: #f5d9a0 } .after { fill: none; stroke: #0072b2; stroke-width: 1.5 }
.key-before { border-left: 1em solid #f5d9a0; padding-left: .3em }
.key-after::before { content: ""; display: inline-block; width: 1em; margin: .3em; border-top: 2px solid #0072b2 }
table { font-size: .93em } td { vertical-align: top; white-space: nowrap } td.text { white-space: normal }
td.text:last-child { min-width: 15em } td small { display: block } td p { margin: .3em 0 0; color: #9a3b00 }
summary { cursor: pointer }
pre { background: #f4f4f4; padding: .5em; margin: .4em 0; white-space: pre-wrap; user-select: all; font-size: .9em }
"""


def page(name: str, trace: Trace, scenario: Scenario, advice: Sequence[Advice], notes: Sequence[str]) -> str:
    searched_s, aim, (before, after) = held_out_from(trace), advice[0].aim, totals(advice)
    point_s, held_out = trace.span_s / CHART_POINTS, wording.length(trace.span_s - searched_s)
    figures = "".join(
        f"<div><dt>{title}</dt><dd>{was} \u2192 <b>{now}</b> <small>{change}</small></dd></div>"
        for title, was, now, change in wording.comparisons(advice)
    )
    has_standby = wording.has_standby(advice)
    titles = (
        "Function",
        "Requests",
        "Pods",
        "Pod-hours",
        *["Standby hours"] * has_standby,
        "Cold starts",
        f"p{aim.percentile:g} wait",
        "Cost saved",
        "Advice",
    )
    rows = [_row(each, point_s, has_standby=has_standby) for each in sorted(advice, key=lambda each: -each.saved)]
    about = [
        *wording.basis(advice, scenario, trace.span_s, searched_s),
        f"The pods are modelled: {assumptions(scenario)}.",
        *notes,
    ]
    priced = f", plus {aim.price:g} pod-seconds for each cold start" * (aim.under_s is None)
    key = '<span class="key-before">before</span> <span class="key-after">after</span>'
    body = f"""<small>podtide tune, on the last {held_out} of {escape(name)}</small>
<h1>{escape(wording.headline(advice))}</h1>
<dl class="figures">{figures}</dl>
<p>Cost is pod time{priced}. The chart has all{" awake" * has_standby} pods over those {held_out}: {key}</p>
<div class="fleet">{_pods(before, after, point_s)}</div>
<h2>Each function</h2>
<p>Click a title to sort. Open the advice for annotations to paste into <code>{wording.WHERE}</code>.</p>
{table(titles, rows)}
<h2>What this rests on</h2>{items(about)}
<h2>How the trace was read</h2>{items(trace.reading)}"""
    return document(f"What podtide would save: {name}", body, STYLE)


def _row(advice: Advice, point_s: float, *, has_standby: bool) -> list[Cell]:
    before, after, percentile = advice.before, advice.after, advice.aim.percentile
    words = escape(advice.summary())
    if advice.annotations:
        words = f"<details><summary>{words}</summary><pre>{escape(wording.as_yaml(advice.annotations))}</pre></details>"
    cost = advice.aim.cost(before)
    share = f"<small>{advice.saved / cost:.0%}</small>" if cost and advice.saved else ""
    standby = _pair(hours(before.standby_seconds), hours(after.standby_seconds), round(after.standby_seconds))
    load = before.load_chart[HELD_OUT]
    return [
        text(advice.service),
        Cell(
            f"{_svg('Load over time', _area('load', load, load.max()))}<small>{before.requests:,}</small>",
            before.requests,
        ),
        Cell(_pods(before, after, point_s), round(after.pods_chart[HELD_OUT].max() / point_s, 3)),
        _pair(hours(before.pod_seconds), hours(after.pod_seconds), round(after.pod_seconds)),
        *[standby] * has_standby,
        _pair(f"{before.cold_starts:,}", f"{after.cold_starts:,}", after.cold_starts),
        _pair(f"{waits(before, percentile)}s", f"{waits(after, percentile)}s", after.wait_quantile_s(percentile / 100)),
        Cell(f"{'-' * (advice.saved < 0)}{hours(abs(advice.saved))} h{share}", round(advice.saved)),
        Cell(words + "".join(f"<p>{escape(note)}</p>" for note in advice.notes()), advice.summary()),
    ]


def _pair(before: str, after: str, value: float) -> Cell:
    return Cell(after if before == after else f"{before} \u2192 <b>{after}</b>", value)


def _pods(before: Tally, after: Tally, point_s: float) -> str:
    was, now = before.pods_chart[HELD_OUT] / point_s, after.pods_chart[HELD_OUT] / point_s
    top = max(was.max(), now.max())
    shapes = _area("before", was, top) + f'<polyline class="after" points="{_points(now, top)}"/>'
    return f"{_svg('Mean pods over time, before and after', shapes)}<small>peak {top:,.{2 if top < 10 else 0}f}</small>"


def _area(kind: str, values: Array, top: float) -> str:
    return (
        f'<polygon class="{kind}" points="0,{CHART_HEIGHT} {_points(values, top)} {len(values) - 1},{CHART_HEIGHT}"/>'
    )


def _points(values: Array, top: float) -> str:
    heights = np.round(CHART_HEIGHT * (1 - values / (top or 1))).astype(int)
    return " ".join(f"{place},{height}" for place, height in enumerate(heights.tolist()))


def _svg(label: str, shapes: str) -> str:
    box = f"0 -4 {CHART_POINTS - HELD_OUT.start - 1} {CHART_HEIGHT + 8}"
    return f'<svg role="img" aria-label="{label}" viewBox="{box}" preserveAspectRatio="none">{shapes}</svg>'
