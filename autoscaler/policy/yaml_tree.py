"""YAML as a tree whose every part knows its line, so that a fault in a policy or a manifest can name that line."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import yaml

# A value as a policy writes it. Scalars stay text until the type that they fill is known, so that `06:00`, `no` and
# `1e3` mean what was typed.
Plain = str | list["Plain"] | dict[str, "Plain"] | None

_TAG_PREFIX = "tag:yaml.org,2002:"
_NULL_TAG = _TAG_PREFIX + "null"
_TAGS = {str: "str", bool: "bool", int: "int", float: "float", type(None): "null", list: "seq", dict: "map"}


class UnreadableError(Exception):
    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


class TooDeepError(UnreadableError):
    def __init__(self, deepest: int, line: int | None) -> None:
        super().__init__(f"is nested too deeply; keep to {deepest} levels", line)


class InvalidYamlError(UnreadableError):
    def __init__(self, error: yaml.MarkedYAMLError) -> None:
        self.problem, mark = str(error.problem), error.problem_mark
        # How many characters come before the fault.
        self.index = mark.index if mark else 0
        remedy = "check the indentation (spaces, not tabs), brackets and quotes"
        super().__init__(f"{self.problem}; {remedy}", mark.line + 1 if mark else None)


class Place(NamedTuple):
    """A YAML node, or None if it is missing, and the line of its key. Call a place with keys to get a nested one."""

    node: yaml.Node | None
    line: int

    @classmethod
    def of(cls, value: object, line: int = 1) -> "Place":
        """The tree of a JSON value. Any place within the value keeps its own line."""
        if isinstance(value, Place):
            return value
        tag, mark = _TAG_PREFIX + _TAGS[type(value)], yaml.Mark("", 0, line - 1, 0, None, 0)
        if isinstance(value, dict):
            fields = [(name, cls.of(each, line)) for name, each in value.items()]
            pairs = [(cls.of(name, field.line).node, field.node) for name, field in fields]
            return cls(yaml.MappingNode(tag, pairs, mark), line)
        if isinstance(value, list):
            return cls(yaml.SequenceNode(tag, [cls.of(each, line).node for each in value], mark), line)
        return cls(yaml.ScalarNode(tag, "" if value is None else str(value), mark), line)

    def __call__(self, *path: str) -> "Place":
        return dict(self.fields()).get(path[0], Place(None, self.line))(*path[1:]) if path else self

    @property
    def is_map(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    @property
    def is_null(self) -> bool:
        return self.node is not None and self.node.tag == _NULL_TAG

    @property
    def is_text(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode) and self.node.tag != _NULL_TAG

    @property
    def text(self) -> str:
        return str(self.node.value) if isinstance(self.node, yaml.ScalarNode) else ""

    def has_type(self, name: str) -> bool:
        """Whether YAML takes the value for a `str`, an `int`, and so on."""
        return self.node is not None and self.node.tag == _TAG_PREFIX + name

    def fields(self, depth: int = 0) -> list[tuple[str, "Place"]]:
        """A map's fields in order, with duplicates. Fields merged with `<<` come first, and can be overridden."""
        if not isinstance(self.node, yaml.MappingNode):
            return []
        own = [
            (str(key.value), Place(value, key.start_mark.line + 1))
            for key, value in self.node.value
            if isinstance(key, yaml.ScalarNode)
        ]
        if "<<" not in (names := {name for name, _ in own}):
            return own
        bases = [each for name, place in own if name == "<<" and depth < 2 for each in place.items() or [place]]
        merged = {name: place for base in reversed(bases) for name, place in base.fields(depth + 1)}
        return [
            *((name, place) for name, place in merged.items() if name not in names),
            *(each for each in own if each[0] != "<<"),
        ]

    def texts(self) -> dict[str, str]:
        """A map of texts, such as annotations."""
        return {name: field.text for name, field in self.fields()}

    def items(self) -> list["Place"]:
        return list(map(_placed, self.node.value)) if isinstance(self.node, yaml.SequenceNode) else []

    def plain(self) -> Plain:
        """Only for a tree with no aliases, which could make it endless."""
        if self.is_map:
            return {name: field.plain() for name, field in self.fields()}
        if self.is_list:
            return [item.plain() for item in self.items()]
        return self.text if self.is_text else None

    def line_of_text(self, line: int) -> int | None:
        """Where that line of a scalar's text is. Only a literal block keeps its lines as they are in the file."""
        is_literal = isinstance(self.node, yaml.ScalarNode) and self.node.style == "|"
        return self.node.start_mark.line + 1 + line if self.node and is_literal else None

    def map_keys(self) -> Iterator[list["Place"]]:
        """The keys of each map in the tree, as written."""
        maps = (node for node, _ in self._collections() if isinstance(node, yaml.MappingNode))
        return ([_placed(key) for key, _ in node.value] for node in maps)

    def alias_lines(self) -> Iterator[int]:
        """For each alias in the tree, the line of the node that it stands for."""
        visited = {self.node}
        for _, children in self._collections():
            for child in children:
                if child in visited:
                    yield child.start_mark.line + 1
                visited.add(child)

    def _collections(self) -> Iterator[tuple[yaml.Node, list[yaml.Node]]]:
        """Each list and map, with its items or its keys and values. Each comes once, however many aliases it has."""
        visited, pending = set[yaml.Node](), [self.node]
        for node in pending:
            if isinstance(node, yaml.CollectionNode) and node not in visited:
                visited.add(node)
                children = list(chain(*node.value)) if isinstance(node, yaml.MappingNode) else node.value
                yield node, children
                pending += children


class _Loader(yaml.CSafeLoader):
    """The C loader recurses without a limit, and would overflow the stack. These two hooks run around each node."""

    def __init__(self, text: str, deepest: int) -> None:
        super().__init__(text)
        self._deepest, self._depth = deepest, 0

    def descend_resolver(self, parent: Any, index: object) -> None:
        if self._depth > self._deepest:
            raise TooDeepError(self._deepest, parent.start_mark.line + 1)
        self._depth += 1

    def ascend_resolver(self) -> None:
        self._depth -= 1


def read_yaml(text: str, *, deepest: int) -> list[Place]:
    """The documents that are not empty. Raises UnreadableError."""
    documents = []
    try:
        # Text copied from a web page has no-break spaces, which YAML would take for part of a name.
        loader: Any = _Loader(text.replace("\u00a0", " "), deepest)
        while loader.check_node():
            documents.append(_placed(loader.get_node()))
    except yaml.MarkedYAMLError as error:
        # libyaml reads ahead, and can meet its own limit before any node shows the depth.
        if "nesting depth" in str(error.problem):
            raise TooDeepError(deepest, InvalidYamlError(error).line) from None
        raise InvalidYamlError(error) from None
    except (yaml.YAMLError, UnicodeError):
        raise UnreadableError("holds a control character; remove it") from None
    return [document for document in documents if not document.is_null]


def _placed(node: yaml.Node) -> Place:
    return Place(node, node.start_mark.line + 1)
