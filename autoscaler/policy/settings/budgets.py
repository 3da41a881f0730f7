"""The operator's ConfigMap of budgets."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from autoscaler.kube.quantities import parse_quantity
from autoscaler.policy.settings.budget_claims import BAD_NAME, NAME, parse_priority
from autoscaler.policy.settings.faults import Fault
from autoscaler.policy.settings.fields import FieldReader, from_text, read_entries
from autoscaler.policy.settings.namespaces import NO_NAMESPACES, matches, parse_namespaces
from autoscaler.policy.yaml_tree import Place, Plain

BUDGETS_CONFIG_MAP = "podtide-budgets"
PODS = "pods"
LARGEST_LIMIT = 1e15


@dataclass(frozen=True, slots=True)
class Budget:
    name: str
    limit: float
    namespaces: list[str]
    resource: str = PODS
    # The highest priority, by a pattern of namespaces.
    max_priority: Mapping[str, int] = field(default_factory=dict)

    def is_open_to(self, namespace: str) -> bool:
        return matches(namespace, self.namespaces)

    def capped(self, priority: int, namespace: str) -> int:
        """Of several patterns that match, the one that spells out the most applies."""
        patterns = [pattern for pattern in self.max_priority if matches(namespace, [pattern])]
        closest = max(patterns, key=lambda each: (len(each.replace("*", "")), "*" not in each), default=None)
        return priority if closest is None else min(priority, self.max_priority[closest])


def read_budgets(data: Mapping[str, str], last_good: Mapping[str, Budget]) -> tuple[dict[str, Budget], list[Fault]]:
    return read_entries(data, last_good, _budget)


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


def _max_priority(value: Plain) -> dict[str, int]:
    given = value if isinstance(value, dict) else {"*": value}
    try:
        return {each: from_text(parse_priority)(given[key]) for key in given for each in parse_namespaces(key)}
    except ValueError:
        raise ValueError("set a whole number, or one for each namespace, as in {ml-chat: 10, 'ml-*': 0}") from None


_PARSERS: dict[str, Callable[[Plain], Any]] = {
    "limit": from_text(_limit),
    "resource": from_text(_resource),
    "namespaces": parse_namespaces,
    "max-priority": _max_priority,
}
