"""Reports what the plugins in shadow mode would have done."""

from autoscaler.controller.publishing.problems import listed
from autoscaler.controller.revisions.revision import Revision
from autoscaler.controller.telling.events import Events, about
from autoscaler.plugins.seat import Seat
from decider.plugins.kinds import HoldAll, Kind


def report_shadows(revision: Revision, events: Events) -> None:
    """One event each time that a plugin's verdict changes."""
    verdicts = {seat: verdict(seat) for seat in revision.panel.seats if seat.entry.shadow}
    for seat, said in verdicts.items():
        if said and said != revision.shadow_verdicts.get(seat):
            why = f": {seat.answer.reason}" if seat.answer and seat.entry.plugin.kind is Kind.RECOMMENDER else ""
            events.note(about(revision.autoscaler), "Shadow", f"{seat.entry.plugin.name} {said}{why}")
    revision.shadow_verdicts = verdicts


def verdict(seat: Seat) -> str | None:
    answer, kind = seat.answer, seat.entry.plugin.kind
    if answer is None:
        return seat.failure
    if kind is Kind.RECOMMENDER:
        return f"would ask for {answer.pods} pods"
    if kind is Kind.GUARD:
        return f"would hold {'every pod' if isinstance(answer, HoldAll) else listed(answer) or 'no pod'}"
    known = {pod: cost for pod, cost in answer.items() if cost is not None}
    return f"would remove {min(known, key=known.__getitem__)} first" if known else None
