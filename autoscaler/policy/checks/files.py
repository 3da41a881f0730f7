"""Parses a manifest file into YAML nodes with line numbers, so that a finding can name its line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml

MOST_CHARACTERS = 2**22
DEEPEST_NESTING = 100
MOST_ALIASES = 1000
TEXT_TAG = "tag:yaml.org,2002:str"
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


class UnreadableError(Exception):
    def __init__(self, problem: str, line: int = 1) -> None:
        super().__init__(problem)
        self.line = line


class Place(NamedTuple):
    """A YAML node, or None if it is missing, and the line of its key. Call it with keys to get a nested node."""

    node: yaml.Node | None
    line: int

    def __call__(self, *path: str) -> "Place":
        return dict(self.fields()).get(path[0], Place(None, self.line))(*path[1:]) if path else self

    def fields(self, depth: int = 0) -> list[tuple[str, "Place"]]:
        """A mapping's fields in order, with duplicates. Fields merged with `<<` come first, and can be overridden."""
        if not isinstance(self.node, yaml.MappingNode):
            return []
        own = [
            (str(key.value), Place(value, key.start_mark.line + 1))
            for key, value in self.node.value
            if isinstance(key, yaml.ScalarNode)
        ]
        sources = [each for name, place in own if name == "<<" and depth < 2 for each in place.items() or [place]]
        merged = {name: place for source in reversed(sources) for name, place in source.fields(depth + 1)}
        names = {name for name, _ in own}
        return [
            *((name, place) for name, place in merged.items() if name not in names),
            *(each for each in own if each[0] != "<<"),
        ]

    def items(self) -> list["Place"]:
        return (
            [Place(item, item.start_mark.line + 1) for item in self.node.value]
            if isinstance(self.node, yaml.SequenceNode)
            else []
        )

    @property
    def text(self) -> str:
        return str(self.node.value) if isinstance(self.node, yaml.ScalarNode) else ""


def text_at(text: str, line: int) -> Place:
    """For a value that is no YAML node of its own."""
    return Place(yaml.ScalarNode(TEXT_TAG, text), line)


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
    # Text from a web page has no-break spaces.
    text = text.replace("\u00a0", " ")
    try:
        depth = aliases = 0
        for event in yaml.parse(text, Loader=yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > DEEPEST_NESTING or aliases > MOST_ALIASES:
                raise UnreadableError(_TOO_COMPLEX)
        nodes = list(yaml.compose_all(text, Loader=yaml.CSafeLoader))
    except yaml.MarkedYAMLError as error:
        # libyaml reads ahead, and can meet its own limit before any event shows the depth.
        if "nesting depth" in str(error.problem):
            raise UnreadableError(_TOO_COMPLEX) from None
        remedy = "check the indentation (spaces, not tabs), brackets and quotes, and render any template first"
        raise UnreadableError(
            f"is not valid YAML or JSON: {error.problem}; {remedy}",
            error.problem_mark.line + 1 if error.problem_mark else 1,
        ) from None
    except yaml.YAMLError:
        raise UnreadableError("holds a control character; remove it") from None
    return [Place(node, node.start_mark.line + 1) for node in nodes if not node.tag.endswith(":null")]


def objects(document: Place, depth: int = 0) -> Iterator[Place]:
    """The document itself, or the items of a list."""
    items = (
        document
        if any(item("kind").node for item in document.items())
        else document("items")
        if document("kind").text.endswith("List") and document("items").node
        else None
    )
    if items is None or depth > 1:
        yield document
    else:
        for item in items.items():
            yield from objects(item, depth + 1)
