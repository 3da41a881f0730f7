"""Whether patterns with `$namespace` keep each namespace to keys of its own. In doubt, they do not."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, product

NAMESPACE = "$namespace"
# What follows `$namespace` and could still be part of a longer name.
_STEM = re.compile(r"[a-z0-9*-]*")
_REGEX_MATCHER = re.compile(r"""=~\s*(["'`])((?:\\.|(?!\1)[^\\])*)\1""")
_REGEX_TOKEN = re.compile(r"\$namespace|\\+(\W)|\\+\w|[$^]|([^\w:/ -])")


def leaky_pattern(patterns: Iterable[str], namespaces: Sequence[str]) -> str | None:
    """A pattern that, for one of these namespaces, may match a key that a pattern gives to another."""
    starts = sorted(each.partition("*")[0] for each in namespaces)
    may_extend = any("*" in each for each in namespaces) or any(b.startswith(a) for a, b in pairwise(starts))
    owned: dict[str, tuple[str, str]] = {
        pattern: (head, _STEM.findall(tail.replace(NAMESPACE, "*"))[0])
        for pattern in patterns
        for head, found, tail in [pattern.partition(NAMESPACE)]
        if found
    }
    for (pattern, (head, stem)), (other_head, other_stem) in product(owned.items(), owned.values()):
        if head == other_head:
            # As `$namespace-*` does for `team` and `team-b`, or `$namespace-dead` beside `$namespace`.
            leaks = may_extend and ("*" in stem or (stem != other_stem and stem.endswith(other_stem)))
        else:
            # As `$namespace:*` does for a namespace `bull`, beside `bull:$namespace:*`.
            rest = other_head.removeprefix(head)
            leaks = rest != other_head or not head
            leaks = leaks and any(rest.startswith(start) or start.startswith(rest) for start in starts)
        if leaks or "*" in head:
            return pattern
    return None


def leaky_query(query: str, namespaces: Sequence[str]) -> bool:
    """Judges the regular expressions in a PromQL query's label matchers."""
    return any(
        leaky_pattern(_REGEX_TOKEN.sub(_as_pattern, matcher[2]).split("|"), namespaces)
        for matcher in _REGEX_MATCHER.finditer(query)
    )


def _as_pattern(token: re.Match[str]) -> str:
    if token[0] in (NAMESPACE, "|"):
        return token[0]
    return "" if token[0] in "^$" else token[1] or "*"
