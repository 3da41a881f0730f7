"""PodDisruptionBudgets."""

from collections.abc import Mapping
from dataclasses import dataclass

from autoscaler.kube.resources import Json, Key, key_of


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    key: Key
    # None selects no pod, and an empty selector every pod.
    selector: Json | None
    # Below zero while fewer pods are healthy than it asks for.
    disruptions_allowed: int
    has_min_available: bool = False

    def selects(self, labels: Mapping[str, str]) -> bool:
        if self.selector is None:
            return False
        equal = all(labels.get(key) == value for key, value in self.selector.get("matchLabels", {}).items())
        return equal and all(_matches(each, labels) for each in self.selector.get("matchExpressions", ()))


def parse_disruption_budget(manifest: Json) -> DisruptionBudget:
    spec, status = manifest["spec"], manifest.get("status", {})
    shortfall = min(status.get("currentHealthy", 0) - status.get("desiredHealthy", 0), 0)
    allowed = status.get("disruptionsAllowed") or shortfall
    return DisruptionBudget(key_of(manifest), spec.get("selector"), allowed, "maxUnavailable" not in spec)


def _matches(expression: Json, labels: Mapping[str, str]) -> bool:
    key, operator = expression["key"], expression["operator"]
    found = labels.get(key) in expression["values"] if operator in ("In", "NotIn") else key in labels
    return found == (operator in ("In", "Exists"))
