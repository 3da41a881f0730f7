"""What is wrong with a setting, in words that say how to fix it."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass

LONGEST_QUOTE = 80
# In one policy, and among one object's unknown annotations. Working out each remedy takes time.
MOST_FAULTS = 20


@dataclass(frozen=True, slots=True)
class Fault:
    # The annotation or ConfigMap key, and the line within its value when that is a document.
    key: str
    problem: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.key}{f', line {self.line}:' if self.line else ''} {self.problem}"


@dataclass(frozen=True, slots=True)
class BrokenEntry:
    """An entry of one of the operator's ConfigMaps that has a fault."""

    message: str
    # Patterns of the namespaces that may be told.
    namespaces: list[str]


def bad_value(value: object, remedy: object) -> str:
    return f"is {'empty' if value is None else quote(value)}; {remedy}"


def quote(value: object) -> str:
    text = repr(value)
    return text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}..."


def fold(name: str) -> str:
    """Normalise a name, so that `max-hold`, `max_hold` and `maxHold` compare equal."""
    return re.sub(r"[-_ ]", "", name).lower()


def suggestion(name: str, known: Iterable[str]) -> str:
    by_fold = {fold(choice): choice for choice in known}
    if close := difflib.get_close_matches(fold(name[:LONGEST_QUOTE]), by_fold, n=1):
        return f"did you mean {by_fold[close[0]]!r}?"
    return f"choose from {', '.join(sorted(by_fold.values()))}" if by_fold else "remove it"
