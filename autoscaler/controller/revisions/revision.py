"""The parts that the controller keeps for one revision. Each has one writer, which is named beside it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from autoscaler.controller.budgets.standing import Standing
from autoscaler.controller.cluster import Deployment
from autoscaler.controller.inputs.latency import LatencyRecorder
from autoscaler.controller.inputs.other_writers import OtherWriters
from autoscaler.controller.inputs.pods import PodTracker
from autoscaler.controller.inputs.settings import ResolvedSettings
from autoscaler.controller.inputs.signals import NO_SIGNALS, Signals
from autoscaler.controller.inputs.traffic import TrafficLog
from autoscaler.controller.revisions.saved import SaveSchedule
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.resources import Key
from autoscaler.policy.plugins.instance import PluginSet
from autoscaler.policy.settings.budget_claims import BudgetClaim
from autoscaler.policy.settings.resolve import Settings
from decider.engine.result import Explanation
from decider.engine.state import RevisionState
from decider.removal.workload import NO_WRITES, Outcome


@dataclass(slots=True, eq=False)
class Revision:
    # These stay the same objects for as long as the revision is this controller's.
    row: int
    pods: PodTracker
    traffic: TrafficLog
    plugins: PluginSet
    saving: SaveSchedule
    # Replaced by the `Registry`, before each step.
    autoscaler: PodAutoscaler
    deployment: Deployment
    resolved: ResolvedSettings
    signals: Signals = field(default=NO_SIGNALS, kw_only=True)
    latency: LatencyRecorder | None = field(default=None, kw_only=True)
    # Replaced by the `Driver`, after each step. There is no explanation before the first.
    state: RevisionState
    explanation: Explanation | None = None
    outcome: Outcome = NO_WRITES
    # Why the API server refuses a write that the present scale-down needs.
    refused_write: str | None = None
    # Where it stood in its budget at the last step.
    standing: Standing | None = None
    # The `Driver` tells it of podtide's own counts, and `Competitors` of every change.
    other_writers: OtherWriters = field(default_factory=OtherWriters)

    @property
    def key(self) -> Key:
        return self.autoscaler.key

    @property
    def settings(self) -> Settings:
        return self.resolved.settings

    @property
    def budget(self) -> BudgetClaim | None:
        return self.settings.budget if self.autoscaler.is_ours else None

    @property
    def cordons(self) -> Mapping[str, float]:
        return self.state.cordons

    @property
    def refusal(self) -> str | None:
        """Why its ReplicaSet cannot create a pod that it needs."""
        refusal, deployment = self.deployment.refusal, self.deployment
        return refusal if refusal and (deployment.rolling or deployment.replicas > len(self.pods.attached)) else None
