"""`tune`'s result for a terminal: the saving, a row for each Service, and annotations to paste."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.table import Table

from autoscaler.tools.replay.scenario import Scenario
from autoscaler.tools.replay.summary import text_table
from autoscaler.tools.tuning import wording
from autoscaler.tools.tuning.advice import Advice
from autoscaler.tools.tuning.wording import hours
from decider.plugins.answers import one_line


def parts(advice: Sequence[Advice], scenario: Scenario, span_s: float, held_out_from_s: float) -> Iterator[str | Table]:
    ranked, aim = sorted(advice, key=lambda each: -each.saved), advice[0].aim
    has_standby = wording.has_standby(advice)
    figures = ("Pod-hours", *["Standby"] * has_standby, "Cold starts", f"p{aim.percentile:g} wait (s)")
    titles = (title for figure in figures for title in (figure, "after"))
    yield text_table(("Function", "Advice"), titles, (_row(each, has_standby=has_standby) for each in ranked))
    by_annotations = defaultdict(list)
    for each in ranked:
        by_annotations[wording.as_yaml(each.annotations)].append(each.service)
    by_annotations.pop("", None)
    if by_annotations:
        yield f"\nPaste these into each Service's {wording.WHERE}:"
    for text, services in by_annotations.items():
        yield "\n" + "".join(f"# {name}\n" for name in services) + text
    if notes := [f"{each.service}: {one_line(note)}" for each in ranked for note in each.notes()]:
        yield "\n" + "\n".join(notes)
    # The summary comes last, where a terminal leaves it in view.
    yield "\n" + "\n".join(wording.basis(advice, scenario, span_s, held_out_from_s)) + "\n"
    yield text_table([""], ("Before", "After", "Change"), wording.comparisons(advice))
    yield "\n" + wording.headline(advice)


def _row(advice: Advice, *, has_standby: bool) -> list[str]:
    both = (advice.before, advice.after)
    return [
        advice.service,
        one_line(advice.summary()),
        *(hours(each.pod_seconds) for each in both),
        *(hours(each.standby_seconds) for each in both if has_standby),
        *(f"{each.cold_starts:,}" for each in both),
        *(wording.waits(each, advice.aim.percentile) for each in both),
    ]
