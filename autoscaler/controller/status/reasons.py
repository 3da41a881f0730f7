"""Why a revision has this many pods, in a line."""

from autoscaler.controller.budgets.standing import Standing
from autoscaler.controller.revisions.revision import Revision
from decider.engine.budgeted import OVER_BUDGET
from decider.engine.result import Explanation
from decider.plugins.kinds import Recommendation
from decider.removal.state import Stage
from decider.text import listed

LONGEST = 300


def short_reason(why: Explanation, standing: Standing | None) -> str:
    """Each change is a write, so the line has no numbers that change while the decision stands."""
    reason = f"{why.want} pod{'s' * (why.want != 1)}: {why.cause.text}"
    if standing and why.cause is OVER_BUDGET and standing.holders:
        reason += f"; {standing.holders}"
    if why.held:
        guards = {guard for hold in why.held.values() for guard in hold.guards}
        otherwise = "unreadable metrics" if why.unreadable else "an answer that is missing"
        reason += f"; {len(why.held)} more held by {listed(guards) or otherwise}"
    elif why.stage is Stage.PLUGIN_FAILED:
        reason += "; more stay while a plugin is failing"
    elif why.stage is Stage.POLICY_UNREADABLE:
        reason += "; more stay until its policy can be read"
    elif why.stage is Stage.ROLLOUT:
        reason += "; more stay until the rollout ends"
    return reason[:LONGEST]


def detailed_cause(revision: Revision, replicas: int) -> str:
    """In the recommender's own words, if one that was called set the count."""
    assert revision.explanation
    if replicas > revision.explanation.want:
        return "the Deployment refuses podtide.dev/fence, so one more pod cancels a lower count that got no answer"
    cause = revision.explanation.cause
    answers = [answer for name, answer in _recommendations(revision) if name == cause.name]
    return f"{cause.name}: {max(answers, key=lambda answer: answer.pods).reason}" if answers else cause.text


def unsure_recommenders(revision: Revision) -> list[str]:
    """Why recommenders that did answer forbid a lower count. A signal with no value has a condition of its own."""
    if revision.signals.lacks_any(revision.signals.bound):
        return []
    return [f"{name}: {answer.reason}" for name, answer in _recommendations(revision) if answer.hold]


def unattainable(revision: Revision) -> list[str]:
    return [f"{name}: {answer.unattainable}" for name, answer in _recommendations(revision) if answer.unattainable]


def _recommendations(revision: Revision) -> list[tuple[str, Recommendation]]:
    called = (revision.plugins.instances[place] for place in revision.resolved.config.recommenders)
    return [
        (each.entry.plugin.name, each.answer.value) for each in called if each.answer.value and not each.entry.shadow
    ]
