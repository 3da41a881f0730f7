"""The operator's ConfigMap of budgets."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from autoscaler.kube.quantities import parse_quantity
from autoscaler.policy.plugins.options import convert
from autoscaler.policy.settings.budget_claims import BAD_NAME, NAME, BudgetClaim, parse_priority, parse_weight
from autoscaler.policy.settings.faults import Fault
from autoscaler.policy.settings.fields import FieldReader, from_text, read_entries
from autoscaler.policy.settings.namespaces import NO_NAMESPACES, Grant, matches, parse_namespaces, still_granted
from autoscaler.policy.settings.values import Parser
from autoscaler.policy.yaml_tree import Place, Plain

BUDGETS_CONFIG_MAP = "podtide-budgets"
PODS = "pods"
LARGEST_LIMIT = 1e15
N = TypeVar("N", int, float)


@dataclass(frozen=True, slots=True)
class Budget(Grant):
    name: str
    limit: float
    resource: str = PODS
    # The highest priority and weight, by a pattern of namespaces.
    max_priority: Mapping[str, int] = field(default_factory=dict)
    max_weight: Mapping[str, float] = field(default_factory=dict)

    def capped(self, claim: BudgetClaim, namespace: str) -> BudgetClaim:
        """Where the operator has set no cap, no tenant gets ahead of one that asks for nothing."""
        usual = BudgetClaim() if self.separates_tenants else claim
        priority, weight = _cap(self.max_priority, namespace), _cap(self.max_weight, namespace)
        return replace(
            claim,
            priority=min(claim.priority, usual.priority if priority is None else priority),
            weight=min(claim.weight, usual.weight if weight is None else weight),
        )

    def ungranted(self, claim: BudgetClaim, namespace: str | None) -> str | None:
        """What the claim loses for want of a cap, with the remedy. With no namespace, any cap counts."""
        usual, asked = BudgetClaim(), {"priority": self.max_priority, "weight": self.max_weight}
        for key, caps in asked.items() if self.separates_tenants else ():
            has_cap = bool(caps) if namespace is None else _cap(caps, namespace) is not None
            if not has_cap and (value := getattr(claim, key)) > (most := getattr(usual, key)):
                return (
                    f"budget.{key} is {value:g} and counts as {most:g}, since other namespaces may use the budget "
                    f"{self.name}; have an operator give this one a max-{key} in the ConfigMap {BUDGETS_CONFIG_MAP}"
                )
        return None


def _cap(caps: Mapping[str, N], namespace: str) -> N | None:
    """Of several patterns that match, the one that spells out the most applies."""
    patterns = [pattern for pattern in caps if matches(namespace, [pattern])]
    closest = max(patterns, key=lambda each: (len(each.replace("*", "")), "*" not in each), default=None)
    return None if closest is None else caps[closest]


def read_budgets(data: Mapping[str, str], last_good: Mapping[str, Budget]) -> tuple[dict[str, Budget], list[Fault]]:
    return still_granted(*read_entries(data, last_good, _budget), data)


def _budget(reader: FieldReader, name: str, document: Place) -> Budget | None:
    if not NAME.fullmatch(name):
        reader.fault(document, f"cannot be a budget's name; {BAD_NAME}")
    fields = reader.fields("a budget", document, _PARSERS)
    values = {key.replace("-", "_"): reader.value(key, part, _PARSERS[key]) for key, part in fields.items()}
    if "limit" not in fields:
        reader.fault(document, "lacks 'limit'; write a map such as {limit: 8, namespaces: [shop]}")
    if "namespaces" not in fields:
        reader.fault(document, NO_NAMESPACES)
    if reader.faults:
        return None
    budget = Budget(name, **values)
    if budget.resource == PODS and budget.limit % 1:
        reader.fault(fields["limit"], f"limit is {budget.limit:g} pods; set a whole number, or add 'resource'")
    return budget


def _limit(text: str) -> float:
    try:
        limit = parse_quantity(text.strip())
    except ValueError:
        raise ValueError("set a number of pods, or an amount of the resource, such as '8' or '64Gi'") from None
    if limit > LARGEST_LIMIT:
        raise ValueError("set at most '1P'")
    return limit


def _resource(text: str) -> str:
    # A ResourceQuota spells a resource with this prefix.
    name = text.strip().removeprefix("requests.")
    if name.lower() in (PODS, "cpu", "memory", "ephemeral-storage"):
        return name.lower()
    if not re.fullmatch(r"hugepages-\w{1,16}|[a-z0-9.-]{1,253}/[\w.-]{1,63}", name):
        raise ValueError("name it as a pod requests it, such as 'nvidia.com/gpu', 'cpu' or 'memory'")
    return name


def _caps(value: Plain, parse: Parser) -> dict[str, Any]:
    given = value if isinstance(value, dict) else {"*": value}
    try:
        return {each: from_text(parse)(given[key]) for key in given for each in parse_namespaces(key)}
    except ValueError as remedy:
        raise ValueError(f"{remedy}, or one for each namespace, as in {{ml-chat: 10, 'ml-*': 1}}") from None


_PARSERS: dict[str, Callable[[Plain], Any]] = {
    "limit": from_text(_limit),
    "resource": from_text(_resource),
    "namespaces": parse_namespaces,
    "shared": partial(convert, annotation=bool),
    "max-priority": partial(_caps, parse=parse_priority),
    "max-weight": partial(_caps, parse=parse_weight),
}
