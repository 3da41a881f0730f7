"""Reads the keys and values of a document, and collects every fault with its line."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from autoscaler.policy.plugins.catalog import Plugin
from autoscaler.policy.plugins.limits import as_written
from autoscaler.policy.plugins.options import Option, convert
from autoscaler.policy.settings.document import read_document
from autoscaler.policy.settings.faults import LONGEST_QUOTE, MOST_FAULTS, Fault, bad_value, fold, quote, suggestion
from autoscaler.policy.settings.values import Parser
from autoscaler.policy.yaml_tree import Place, Plain, UnreadableError

T = TypeVar("T")


class TooManyFaultsError(Exception):
    pass


def from_text(parse: Parser) -> Callable[[Plain], Any]:
    return lambda value: parse(value if isinstance(value, str) else "")


class FieldReader:
    def __init__(self, key: str) -> None:
        self.key = key
        self.faults: list[Fault] = []

    def read(self, text: str, read: Callable[[Place], T]) -> T | None:
        """What `read` makes of the text's document. None if that is no YAML, or has too many faults."""
        try:
            return read(read_document(text))
        except UnreadableError as error:
            self.faults.append(Fault(self.key, str(error), error.line))
        except TooManyFaultsError:
            pass
        return None

    def fields(self, where: str, part: Place, known: Iterable[str]) -> dict[str, Place]:
        by_fold = {fold(name): name for name in known}
        if not part.is_map:
            if not part.is_null:
                remedy = f"write a map with the keys {', '.join(by_fold.values())}"
                self.fault(part, f"{where} {bad_value(part.plain(), remedy)}")
            return {}
        fields: dict[str, Place] = {}
        for written, field in part.fields():
            name = by_fold.get(fold(written))
            if name is None:
                self.fault(
                    field, f"{where} has the unknown key {quote(written)}; {suggestion(written, by_fold.values())}"
                )
            elif fields.setdefault(name, field) is not field:
                self.fault(field, f"{where} has {name!r} twice; keep one")
        return fields

    def value(self, where: str, part: Place, parse: Callable[[Plain], Any]) -> Any:
        """None after a fault."""
        try:
            return parse(part.plain())
        except ValueError as remedy:
            self.fault(part, f"{where} {bad_value(part.plain(), remedy)}")
            return None

    def values(self, where: str, fields: Mapping[str, Place], parsers: Mapping[str, Parser]) -> dict[str, Any]:
        """The value of each field that has a parser, by its key."""
        return {
            key: self.value(f"{where}.{key}", field, from_text(parsers[key]))
            for key, field in fields.items()
            if key in parsers
        }

    def options(self, where: str, part: Place, fields: Mapping[str, Place], plugin: Plugin) -> dict[str, Any]:
        """A plugin's options, by parameter name."""
        options = {}
        for name, option in plugin.options.items():
            if name in fields:
                options[option.parameter] = self._option(f"{where} {name}", fields[name], option)
            elif option.required:
                self.fault(part, f"{where} lacks {name!r}; set it to {option.wording}")
        for problem in _equal_options(plugin, options):
            self.fault(part, f"{where} {problem}")
        return options

    def fault(self, part: Place, problem: str) -> None:
        if len(self.faults) == MOST_FAULTS:
            self.faults.append(Fault(self.key, f"has more than {MOST_FAULTS} faults; mend these to see the others"))
            raise TooManyFaultsError
        self.faults.append(Fault(self.key, problem, part.line))

    def _option(self, where: str, part: Place, option: Option) -> Any:
        value = self.value(where, part, partial(convert, annotation=option.annotation))
        for item, detail, remedy in option.refusals(value):
            verb = "has" if isinstance(value, list | dict) else "is"
            self.fault(part, f"{where} {verb} {_shown(item)}{f' ({detail})' if detail else ''}; {remedy}")
            return None
        return value


def entry_name(key: str) -> str:
    return key.removesuffix(".yaml").removesuffix(".yml")


def read_entries(
    data: Mapping[str, str], last_good: Mapping[str, T], read: Callable[[FieldReader, str, Place], T | None]
) -> tuple[dict[str, T], list[Fault]]:
    """For a ConfigMap in which each key names an entry. A bad entry keeps its last good form."""
    entries, faults = dict[str, T](), list[Fault]()
    for key, text in data.items():
        name, reader = entry_name(key), FieldReader(key)
        entry = reader.read(text, partial(read, reader, name))
        faults += reader.faults
        if usable := last_good.get(name) if reader.faults else entry:
            entries[name] = usable
    return entries, faults


def _shown(value: object) -> str:
    return quote(value) if isinstance(value, str) else as_written(value)[:LONGEST_QUOTE]


def _equal_options(plugin: Plugin, given: Mapping[str, Any]) -> Iterator[str]:
    """A problem for each pair of options that have to differ and do not. Defaults count; unset options do not."""
    texts = {option.parameter: option.default for option in plugin.options.values()}
    texts |= {parameter: None if value is None else as_written(value) for parameter, value in given.items()}
    for name, option in plugin.options.items():
        for allowed in option.limits:
            if (other := allowed.differs_from) and (text := texts[other]) and text == texts[option.parameter]:
                remedy = allowed.remedy or "change one of them"
                yield f"{other.replace('_', '-')} and {name} are both {quote(text)}; {remedy}"
