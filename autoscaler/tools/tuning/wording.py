"""The sentences that the terminal and the page share."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from autoscaler.kube.durations import format_duration
from autoscaler.tools.replay.page import waking
from autoscaler.tools.replay.scenario import Scenario, Tally
from autoscaler.tools.traces.trace import DAY_S
from autoscaler.tools.tuning.advice import Advice, Verdict, totals
from autoscaler.tools.tuning.search import FEWEST_ACTIVE_MINUTES

WHERE = "spec.template.metadata.annotations"


def headline(advice: Sequence[Advice]) -> str:
    aim, (before, after) = advice[0].aim, totals(advice)
    if not any(each.verdict is Verdict.CHANGE for each in advice):
        if all(each.verdict is Verdict.TOO_LITTLE_DATA for each in advice):
            return "There is too little data to advise on."
        return "Change nothing: no setting that was tried does clearly better."
    what, share = "cost" if aim.under_s is None else "pod time", 1 - aim.cost(after) / max(aim.cost(before), 1)
    outcome = f"save {share:.0%} of the {what}" if share >= 0 else f"add {-share:.0%} to the {what}"
    if aim.under_s is None:
        cold = _less_or_more(before.cold_starts, after.cold_starts, "fewer")
        pods = _less_or_more(aim.pod_cost(before), aim.pod_cost(after), "less")
        priced = ", with standby at its price," * has_standby(advice)
        return f"These settings would {outcome}: {pods} pod time{priced} and {cold} cold starts."
    met, was_met = (sum(aim.is_met(getattr(each, side)) for each in advice) for side in ("after", "before"))
    return f"These settings would {outcome}. The objective is met by {met:,} of {len(advice):,}; it was by {was_met:,}."


def _less_or_more(before: float, after: float, less: str) -> str:
    if before == after:
        return "the same"
    return f"{change(before, after)[1:]} {less if after < before else 'more'}".strip()


def has_standby(advice: Sequence[Advice]) -> bool:
    return any(each.before.standby_seconds or each.after.standby_seconds for each in advice)


def comparisons(advice: Sequence[Advice]) -> Iterator[tuple[str, str, str, str]]:
    """A title, before, after, and the change."""
    before, after = totals(advice)
    figures: tuple[tuple[str, Callable[[Tally], float], Callable[[float], str]], ...] = (
        ("Pod-hours", lambda each: each.pod_seconds, hours),
        *[("Standby pod-hours", lambda each: each.standby_seconds, hours)] * has_standby(advice),
        ("Cold starts", lambda each: each.cold_starts, "{:,}".format),
        ("Mean wait for a pod", lambda each: each.wait_seconds / max(each.requests, 1), "{:.3f}s".format),
    )
    for title, figure, shown in figures:
        yield title, shown(figure(before)), shown(figure(after)), change(figure(before), figure(after))


def basis(advice: Sequence[Advice], scenario: Scenario, span_s: float, held_out_from_s: float) -> Iterator[str]:
    """What the figures rest on."""
    counts, aim = Counter(each.verdict for each in advice), advice[0].aim
    yield (
        f"Settings were chosen on the first {length(held_out_from_s)}. "
        f"The figures are for the last {length(span_s - held_out_from_s)}, which the search did not see."
    )
    yield f"The aim is {aim}.{' That sum is the cost.' * (aim.under_s is None)}"
    before, after = totals(advice)
    if aim.under_s is None and aim.pod_cost(after) > aim.pod_cost(before):
        yield "If a cold start matters less to you than that, lower --cold-start-price for fewer pods."
    if aim.standby_price is not None:
        yield (
            f"Time on standby counts as {aim.standby_price:g} of pod time. It is assumed that {waking(scenario)} "
            "(--wake-time), and that their nodes have room for that. A wake is no cold start."
        )
    elif has_standby(advice):
        yield "Time on standby counts in full as pod time; --standby-price gives its real share."
    known = sum(bool(each.current.location) and not each.current.obstacle for each in advice)
    if known < len(advice):
        others = f", except for the {known:,} with a manifest" if known else "; --manifests gives your real settings"
        yield f"Before is Knative's autoscaler with its defaults{others}."
    else:
        yield "Before is each Service's own settings."
    yield "Functions: " + "; ".join(f"{verdict} {counts[verdict]:,}" for verdict in Verdict if counts[verdict]) + "."
    if counts[Verdict.TOO_LITTLE_DATA]:
        yield f"Too little data means requests in under {FEWEST_ACTIVE_MINUTES} minutes of the first part."
    if span_s < 2.9 * DAY_S:
        yield "The trace is too short to show a daily cycle, so take this as a first look; a week is better."


def as_yaml(annotations: Mapping[str, str]) -> str:
    return "\n".join(f"{key}: {json.dumps(value)}" for key, value in annotations.items())


def waits(tally: Tally, percentile: float) -> str:
    return f"{tally.wait_quantile_s(percentile / 100):.3g}"


def hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{0 if seconds >= 360_000 else 1 if seconds >= 3600 else 2}f}"


def change(before: float, after: float) -> str:
    if not before or before == after:
        return ""
    share = after / before - 1
    # Never -100% while some are left.
    return f"{max(share, -0.999):+.1%}" if after and share < -0.99 else f"{share:+.0%}"


def length(seconds: float) -> str:
    if seconds >= 2 * DAY_S:
        return f"{seconds / DAY_S:.3g} days"
    return format_duration(round(seconds / 60) * 60 if seconds > 600 else round(seconds))
