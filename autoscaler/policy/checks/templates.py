"""Reads what is literal in a Helm, Go or Jinja template, without running it. Every line keeps its number."""

import re
from collections.abc import Iterator

from autoscaler.policy.checks.files import documents
from autoscaler.policy.yaml_tree import Place, UnreadableError

# This word stands for what an expression will give.
FILLED_IN = "__templated__"
# The bounds keep a file of unclosed brackets from taking quadratic time.
_ACTION = re.compile(
    r"\{\{-? ?/\*(?:(?!/\*).){0,2000}?\*/ ?-?\}\}|\$?\{\{(?:(?!\{\{).){0,2000}?\}\}|\{%(?:(?!\{%).){0,500}?%\}",
    re.DOTALL,
)
_ONLY_ACTIONS = re.compile(rf"^( *)(?:{FILLED_IN} *)+$", re.MULTILINE)
_SETTING = re.compile(
    r"""((?:autoscaling\.knative\.dev|podtide\.dev)/[\w-]+)["']?[ \t]*[:=][ \t]*"""
    r"""(?:"([^"]*)"|'([^']*)'|([\w.%+-]+))[ \t]*,?[ \t]*(?:#.*)?$"""
)


def is_template(text: str) -> bool:
    """Whether expressions shape the YAML. An expression within a string, as in an alert's text, does not."""
    if not _ACTION.search(text):
        return False
    try:
        found = documents(text)
    except UnreadableError:
        return True
    # `{{ x }}` is valid YAML: a map whose key is a map.
    return any(key.is_map for document in found for keys in document.map_keys() for key in keys)


def literal_yaml(text: str) -> str:
    """An expression becomes `FILLED_IN`, and a line of nothing else a comment."""
    text = _ACTION.sub(lambda action: FILLED_IN + "\n" * action[0].count("\n"), text)
    return _ONLY_ACTIONS.sub(rf"\1# {FILLED_IN}", text)


def settings_by_line(text: str, *, quoted_only: bool) -> Iterator[tuple[str, Place]]:
    """For text that is no YAML: each annotation that has its value on its own line."""
    for number, line in enumerate(text.split("\n"), 1):
        found = None if line.lstrip().startswith(("#", "//")) else _SETTING.search(line[:1000].rstrip())
        if found and not (quoted_only and found[4]):
            yield found[1], Place.of(found[2] or found[3] or found[4] or "", number)
