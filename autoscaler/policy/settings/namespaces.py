"""The namespaces that may use one of the operator's sources or budgets."""

import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

from autoscaler.policy.plugins.options import convert
from autoscaler.policy.settings.document import read_document
from autoscaler.policy.yaml_tree import Plain, UnreadableError

NO_NAMESPACES = "lacks 'namespaces'; list those that may use it, such as [shop, 'ml-*'], or ['*'] for all"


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
