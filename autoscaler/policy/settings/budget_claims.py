"""A policy's `budget`, which can be read by itself, so that no fault elsewhere in the policy lifts it."""

import difflib
import re
from dataclasses import dataclass
from functools import lru_cache

from autoscaler.policy.settings.document import LONGEST_DOCUMENT
from autoscaler.policy.settings.fields import FieldReader
from autoscaler.policy.settings.values import number, whole
from autoscaler.policy.yaml_tree import Place

# Every controller reads every revision's claim, so the reading has to be short.
LONGEST_CLAIM = 1016
# A budget's name becomes part of the name of a Lease.
NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
BAD_NAME = "use up to 63 lower-case letters, digits and dashes, such as 'gpus'"
parse_priority = whole("10", -(10**9), 10**9)
parse_weight = number("2", 0.001, 1000)

_KEY = r"""["']?([bB][a-zA-Z]{4,6})["']?[ \t]*:"""
# Any key that could be a misspelling of `budget`.
_LIKE_BUDGET = re.compile(rf"^([ \t]*){_KEY}", re.MULTILINE)
_FIRST_LINE = re.compile(r"^([ \t]*)(?!---)[^\s#]", re.MULTILINE)
_IN_BRACES = re.compile(rf"""(?<![\w-]){_KEY}\s*(\{{[^{{}}]*\}}?|[^,{{}}\n]*)|"(?:[^"\\]|\\.)*+"|'[^']*+'|[{{}}]""")


@dataclass(frozen=True, slots=True)
class BudgetClaim:
    # Empty if the name cannot be read.
    name: str = ""
    priority: int = 0
    weight: float = 1.0
    has_fault: bool = False


def read_claim(reader: FieldReader, part: Place) -> BudgetClaim:
    faults = len(reader.faults)
    given = Place.of({"name": part}, part.line) if part.is_text else part
    fields = reader.fields("budget", given, _PARSERS)
    values = reader.values("budget", fields, _PARSERS)
    if "name" not in fields and len(reader.faults) == faults:
        reader.fault(part, "budget lacks 'name'; name one of the operator's, as in {name: gpus, priority: 10}")
    if len(reader.faults) > faults:
        return BudgetClaim(values.get("name") or "", has_fault=True)
    return BudgetClaim(**values)


def find_claim(policy: str) -> BudgetClaim | None:
    """Reads only the lines of `budget`, so the rest need not even be YAML. A misspelt key is a claim with a fault."""
    if not (found := _find(policy[: 4 * LONGEST_DOCUMENT].replace("\u00a0", " "))):
        return None
    key, value = found
    return _claim_of(key, value[:LONGEST_CLAIM])


@lru_cache(256)
def _claim_of(key: str, value: str) -> BudgetClaim:
    reader = FieldReader("")
    claim = reader.read(f"budget: {value}", lambda document: read_claim(reader, document("budget")))
    return claim if claim and key.lower() == "budget" else BudgetClaim(claim.name if claim else "", has_fault=True)


def _find(policy: str) -> tuple[str, str] | None:
    """Returns the key as it is spelt, and its value. `size` has a `budget` too, so only the top level counts."""
    if not (first := _FIRST_LINE.search(policy)):
        return None
    if first[0].endswith("{"):
        depth = 0
        for token in _IN_BRACES.finditer(policy, first.start()):
            depth += (token[0] == "{") - (token[0] == "}")
            if depth == 1 and token[1] and _is_meant(token[1]):
                return token[1], token[2]
        return None
    for match in _LIKE_BUDGET.finditer(policy):
        if len(match[1]) <= len(first[1]) and _is_meant(match[2]):
            rest = policy[match.end() :]
            end = re.search(rf"\n[ \t]{{0,{len(match[1])}}}[^\s#}}]", rest)
            return match[2], rest[: end.start() if end else None]
    return None


def _is_meant(key: str) -> bool:
    return difflib.SequenceMatcher(None, key.lower(), "budget").ratio() >= 0.8


def _name(text: str) -> str:
    if not NAME.fullmatch(name := text.strip()):
        raise ValueError(BAD_NAME)
    return name


_PARSERS = {"name": _name, "priority": parse_priority, "weight": parse_weight}
