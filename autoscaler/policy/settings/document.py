"""Reads a small YAML document as lists, maps and text, keeping each part's line.

Scalars stay text until the setting that they fill is known, so `06:00`, `no` and `1e3` mean what was typed.
"""

import re
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from autoscaler.policy.plugins.options import Plain
from autoscaler.policy.settings.faults import quote
from autoscaler.runtime.time_slices import TimeSlices

LONGEST_DOCUMENT = 16 * 1024
DEEPEST_NESTING = 8
# A longer document takes milliseconds to read, so the last few of those are remembered.
LONGEST_QUICK_DOCUMENT = 1024
MOST_REMEMBERED = 32
_BAD_ESCAPE = "has a backslash escape that names no character; correct it, or put the text in single quotes"


class DocumentError(Exception):
    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


@dataclass(frozen=True, slots=True)
class Part:
    value: str | list["Part"] | dict[str, "Part"] | None
    line: int

    def plain(self) -> Plain:
        if isinstance(self.value, list):
            return [part.plain() for part in self.value]
        if isinstance(self.value, dict):
            return {key: part.plain() for key, part in self.value.items()}
        return self.value


_remembered: OrderedDict[str, Part | DocumentError] = OrderedDict()


def read_document(text: str) -> Part:
    if isinstance(outcome := _remembered.get(text), DocumentError):
        raise DocumentError(str(outcome), outcome.line)
    return outcome or _document(_events(text))


def is_quick_to_read(text: str) -> bool:
    return not LONGEST_QUICK_DOCUMENT < len(text) <= LONGEST_DOCUMENT or text in _remembered


async def read_ahead(text: str, slices: TimeSlices, revision: tuple[str, str]) -> None:
    """Makes it quick to read."""
    if is_quick_to_read(text):
        return
    events = []
    try:
        async with slices.job(revision) as job:
            for event in _events(text):
                events.append(event)
                await job.checkpoint()
        _remembered[text] = _document(iter(events))
    except DocumentError as error:
        _remembered[text] = DocumentError(str(error), error.line)
    if len(_remembered) > MOST_REMEMBERED:
        _remembered.popitem(last=False)


def _events(text: str) -> Iterator[yaml.Event]:
    if len(text) > LONGEST_DOCUMENT:
        raise DocumentError(f"is {len(text)} characters long; shorten it to {LONGEST_DOCUMENT}")
    depth, line = 0, 1
    try:
        # Text copied from a web page has no-break spaces, which YAML would take for part of a name.
        for event in yaml.parse(text.replace("\u00a0", " "), Loader=yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            line = _line_of(event)
            if depth > DEEPEST_NESTING:
                raise DocumentError(f"is nested too deeply; keep to {DEEPEST_NESTING} levels", line)
            yield event
    except yaml.MarkedYAMLError as error:
        remedy = "check the indentation (spaces, not tabs), brackets and quotes"
        at = error.problem_mark.line + 1 if error.problem_mark else None
        raise DocumentError(f"is not valid YAML: {error.problem}; {remedy}", at) from None
    except yaml.YAMLError:
        raise DocumentError("holds a control character; remove it") from None
    except (ValueError, OverflowError):
        raise DocumentError(_BAD_ESCAPE, line) from None


def _document(events: Iterator[yaml.Event]) -> Part:
    documents = [_part(event, events) for event in events if isinstance(event, yaml.NodeEvent)]
    documents = [document for document in documents if document.value is not None]
    if len(documents) > 1:
        raise DocumentError("holds several YAML documents; keep one", documents[1].line)
    return documents[0] if documents else Part(None, 1)


def _line_of(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _part(event: yaml.Event, events: Iterator[yaml.Event]) -> Part:
    line = _line_of(event)
    if isinstance(event, yaml.AliasEvent):
        raise DocumentError("uses a YAML alias; write the value out, or quote text that starts with '*'", line)
    if isinstance(event, yaml.ScalarEvent):
        if not event.value.isascii() and re.search("[\ud800-\udfff]", event.value):
            raise DocumentError(_BAD_ESCAPE, line)
        is_null = not event.style and event.value.lower() in ("", "~", "null")
        return Part(None if is_null else event.value, line)
    children = []
    while not isinstance(child := next(events), yaml.CollectionEndEvent):
        children.append(_part(child, events))
    if isinstance(event, yaml.SequenceStartEvent):
        return Part(children, line)
    mapping: dict[str, Part] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise DocumentError(f"has the key {quote(key.plain())}; a key is a name", key.line)
        if key.value in mapping:
            raise DocumentError(f"has {quote(key.value)} twice; keep one", key.line)
        mapping[key.value] = Part(value.value, key.line)
    return Part(mapping, line)
