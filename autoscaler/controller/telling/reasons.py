"""Why a revision has this many pods, in a line."""

from autoscaler.controller.publishing.problems import listed
from autoscaler.controller.revisions.revision import Revision
from decider.counting.cause import Cause, cause_of
from decider.counting.table import Table
from decider.plugins.kinds import Recommendation
from decider.removal.planner import Step

LONGEST = 300


def cause(revision: Revision, table: Table) -> Cause:
    row, spec, counts = revision.row, revision.settings.spec, {}
    for name, used, part in (
        ("window", spec.uses_window, table.window_count),
        ("backlog", spec.uses_backlog, table.backlog_count),
    ):
        if used:
            counts[name] = int(part.pods[row])
    for seat in revision.panel.seats:
        if isinstance(seat.answer, Recommendation) and not seat.entry.shadow:
            counts[seat.entry.plugin.name] = max(seat.answer.pods, counts.get(seat.entry.plugin.name, 0))
    return cause_of(table, row, counts)


def short_reason(revision: Revision, table: Table) -> str:
    """It is stored whenever it changes, so it holds no figure that moves."""
    want, plan = table.decision(revision.row).want, revision.plan
    reason = f"{want} pod{'s' * (want != 1)}: {cause(revision, table).text}"
    if plan.held:
        guards = {
            part.partition(":")[0]
            for pod in plan.held
            if pod.hold
            for part in pod.hold.reason.split("; ")
            if not part.startswith("it ")
        }
        reason += f"; {len(plan.held)} more held by {listed(guards) or 'unreadable metrics'}"
    elif plan.step is Step.PLUGIN_FAILED:
        reason += "; more stay while a plugin is failing"
    elif plan.step is Step.ROLLOUT:
        reason += "; more stay until the rollout ends"
    return reason[:LONGEST]
