"""The namespaces that may use one of the operator's sources or budgets."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TypeVar

from autoscaler.policy.plugins.options import convert
from autoscaler.policy.settings.document import read_document
from autoscaler.policy.settings.faults import Fault
from autoscaler.policy.settings.fields import entry_name
from autoscaler.policy.yaml_tree import Plain, UnreadableError

NO_NAMESPACES = "lacks 'namespaces'; list those that may use it, such as [shop, 'ml-*'], or ['*'] for all"


@dataclass(frozen=True, slots=True)
class Grant:
    """What sources and budgets have in common."""

    namespaces: list[str] = field(kw_only=True)
    # The operator's word that the namespaces trust each other.
    shared: bool = field(default=False, kw_only=True)
    # For a last good version: the `namespaces` of the wrong version that it stands in for.
    still_listed: tuple[str, ...] = field(default=("*",), kw_only=True, compare=False)

    def is_open_to(self, namespace: str) -> bool:
        return matches(namespace, self.namespaces) and matches(namespace, self.still_listed)

    @property
    def separates_tenants(self) -> bool:
        """Whether it may be open to several namespaces, which have to be kept from each other."""
        return not self.shared and (len(set(self.namespaces)) > 1 or "*" in "".join(self.namespaces))


G = TypeVar("G", bound=Grant)


def still_granted(
    entries: Mapping[str, G], faults: list[Fault], data: Mapping[str, str]
) -> tuple[dict[str, G], list[Fault]]:
    """An edit that takes a namespace away does so even if the edit has a fault."""
    listed = {entry_name(key): tuple(namespaces_in(data[key])) for key in {fault.key for fault in faults}}
    return {name: replace(each, still_listed=listed.get(name, ("*",))) for name, each in entries.items()}, faults


def matches(text: str, patterns: Iterable[str]) -> bool:
    """Only `*` is special."""
    return any(fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", pattern)) for pattern in patterns)


def namespaces_in(entry: str) -> list[str]:
    """For an entry that may have faults. If it does not say, any namespace may be meant."""
    with suppress(UnreadableError, ValueError):
        if (given := read_document(entry)("namespaces")).node:
            return parse_namespaces(given.plain())
    return ["*"]


def parse_namespaces(value: Plain) -> list[str]:
    patterns = [each for item in convert(value, list[str]) for each in re.findall(r"[^\s,]+", item)]
    if not all(re.fullmatch(r"[a-z0-9*-]{1,63}", each) for each in patterns):
        raise ValueError("list namespaces by name, with * for any text, such as [shop, 'ml-*']")
    return patterns
