"""What stands in a revision's way, for the conditions that say so."""

from collections.abc import Iterable

from autoscaler.controller.link.activators import Activators
from autoscaler.controller.publishing.status import Problem
from autoscaler.controller.revisions.revision import Revision
from autoscaler.scraping.pod_metrics import NOT_READ_YET
from autoscaler.settings.keys import Values
from decider.plugins.answers import one_line
from decider.removal.planner import Step

MOST_LISTED = 5


def problems_of(
    revision: Revision, activators: Activators, usage_failure: str | None, config: Values, now: float
) -> dict[str, Problem]:
    """By condition type. Messages hold no figure that moves, since each change is a write."""
    found = {}
    if faults := revision.settings.faults:
        found["SettingsValid"] = Problem("BadAnnotation", listed(map(str, faults)))
    if revision.autoscaler.from_knative and (unsupported := _unsupported(revision, config)):
        found["Supported"] = unsupported
    if not activators.live():
        message = "No activator is ready and linked, so this revision cannot go to zero or wake from it."
        found["ActivatorAvailable"] = Problem("NoActivator", message)
    if failures := revision.plugin_failures:
        found["PluginsHealthy"] = Problem("PluginFailed", listed(failures))
    if unreadable := [f"{name} {why}" for name, why in revision.unreadable(now).items() if why != NOT_READ_YET]:
        found["MetricsReadable"] = Problem("ScrapeFailed", listed(unreadable))
    elif usage_failure:
        found["MetricsReadable"] = Problem("NoMetricsAPI", usage_failure)
    elif not revision.unreadable(now) and (doubts := revision.panel.doubts()):
        found["MetricsReadable"] = Problem("MetricMissing", listed(doubts))
    if revision.refusal:
        found["PodsPlaced"] = Problem("PodsRefused", one_line(revision.refusal))
    elif reasons := {one_line(why) for member in revision.members.values() if (why := member.pod.unschedulable)}:
        found["PodsPlaced"] = Problem("Unschedulable", listed(reasons))
    plan = revision.plan
    if plan.held:
        holds = (f"{pod.name} ({pod.hold.reason})" for pod in plan.held if pod.hold)
        found["ScaleDownAllowed"] = Problem(Step.HELD.value, listed(holds))
    elif revision.lingering_since is not None and not revision.abandoned:
        message = "No route leads here, but requests are still open. max-hold limits the wait for them."
        found["ScaleDownAllowed"] = Problem("RequestsOpen", message)
    elif plan.step is Step.ROLLOUT:
        found["ScaleDownAllowed"] = Problem(
            plan.step.value, "Costs cannot steer two ReplicaSets, so the rollout must end first."
        )
    return found


def _unsupported(revision: Revision, config: Values) -> Problem | None:
    remedy = "use the class kpa.autoscaling.knative.dev for this revision"
    if config["system-internal-tls"] or config["internal-encryption"]:
        return Problem(
            "InternalTLS", f"config-network turns on system-internal-tls, which podtide does not serve; {remedy}."
        )
    if config["mesh-compatibility-mode"]:
        return Problem(
            "PodsHidden", f"config-network has mesh-compatibility-mode 'enabled', but podtide needs pod IPs; {remedy}."
        )
    failures = [member.proxy.failure for member in revision.members.values() if member.pod.ready]
    if failures and all(failures):
        return Problem(
            "PodsHidden",
            f"No queue-proxy can be read at its pod IP (one {failures[0]}). "
            f"Let podtide through any mesh or network policy, or {remedy}.",
        )
    return None


def listed(items: Iterable[str]) -> str:
    everything = sorted(items)
    rest = len(everything) - MOST_LISTED
    return "; ".join(everything[:MOST_LISTED]) + (f"; and {rest} more" if rest > 0 else "")
