"""Reads a file of manifests into its objects, and holds what a check finds in one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.policy.yaml_tree import InvalidYamlError, Place, TooDeepError, UnreadableError, read_yaml

MOST_CHARACTERS = 2**22
DEEPEST_NESTING = 100
MOST_ALIASES = 1000
# Knative's kinds that make revisions from a template.
TEMPLATED_KINDS = ("Service", "Configuration")
_TOO_COMPLEX = f"has over {DEEPEST_NESTING} levels or {MOST_ALIASES} aliases; simplify it"


class Finding(NamedTuple):
    file: str
    line: int
    problem: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.problem}"


class Problem(NamedTuple):
    line: int
    text: str
    # The setting is valid, and unlikely to do what was meant.
    is_warning: bool = False


def documents(text: str) -> list[Place]:
    """Raises UnreadableError."""
    if len(text) > MOST_CHARACTERS:
        raise UnreadableError(f"is longer than {MOST_CHARACTERS:,} characters; split it")
    if not text.strip():
        raise UnreadableError("is empty; check whatever should have written it")
    if text.lstrip()[:1] in "{[":
        # JSON may be indented with tabs, which YAML forbids.
        text = text.replace("\t", " ")
        # JSON writes an emoji as two surrogate escapes, which libyaml refuses.
        text = re.sub(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}", r"\\ufffd", text)
    try:
        found = read_yaml(text, deepest=DEEPEST_NESTING)
    except TooDeepError:
        raise UnreadableError(_TOO_COMPLEX) from None
    except InvalidYamlError as error:
        raise UnreadableError(
            f"is not valid YAML or JSON: {error}, and render any template first", error.line
        ) from None
    if "*" in text and sum(1 for document in found for _ in document.alias_lines()) > MOST_ALIASES:
        raise UnreadableError(_TOO_COMPLEX)
    return found


def objects(document: Place, depth: int = 0) -> Iterator[Place]:
    """The document itself, or the items of a list."""
    is_bare_list = any(item("kind").node for item in document.items())
    is_list_kind = document("kind").text.endswith("List") and document("items").node
    if depth > 1 or not (is_bare_list or is_list_kind):
        yield document
    else:
        for item in (document if is_bare_list else document("items")).items():
            yield from objects(item, depth + 1)


def revision_of(manifest: Place) -> Place:
    """The part of an object that has a revision's annotations and spec."""
    return manifest("spec", "template") if manifest("kind").text in TEMPLATED_KINDS else manifest
