"""A policy's signals, and what each may read of its source."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from autoscaler.policy.plugins.catalog import BUILT_IN, Catalog, Plugin
from autoscaler.policy.plugins.limits import as_written
from autoscaler.policy.plugins.options import SIGNAL_KEYS, convert
from autoscaler.policy.settings.faults import bad_value, fold, quote, suggestion
from autoscaler.policy.settings.fields import FieldReader, TooManyFaultsError
from autoscaler.policy.settings.key_owners import NAMESPACE
from autoscaler.policy.settings.namespaces import matches
from autoscaler.policy.settings.sources import SOURCES_CONFIG_MAP, SourceEntry
from autoscaler.policy.source_kinds import external_metrics, kafka, nats, rabbitmq, redis, sqs
from autoscaler.policy.yaml_tree import Place, Plain

MOST_SIGNALS = 16
# The rules that a built-in kind's signature cannot state.
_OPTION_PROBLEMS: dict[str, Callable[..., str | None]] = {
    "redis": redis.option_problem,
    "external-metrics": external_metrics.option_problem,
    "rabbitmq": rabbitmq.option_problem,
    "nats": nats.option_problem,
    "kafka": kafka.option_problem,
    "sqs": sqs.option_problem,
}


@dataclass(frozen=True, slots=True)
class Signal:
    source: str
    # What the options mean depends on the source's kind, which only the operator's ConfigMap tells.
    options: Plain
    line: int
    # The value of an empty result.
    missing: float | None = None


class Query(NamedTuple):
    """What is to be read, once the operator's limits have been applied."""

    entry: SourceEntry
    options: Mapping[str, Any]
    # Empty unless the result depends on the namespace.
    namespace: str


class NotAllowedError(Exception):
    """The message has the remedy, and says nothing of sources that the namespace may not use."""


def read_signals(reader: FieldReader, part: Place, kinds: Catalog) -> dict[str, Signal]:
    """The signals that have no fault."""
    if not part.is_map:
        if not part.is_null:
            remedy = "write a map of names, as in {waiting: {source: jobs, list: celery}}"
            reader.fault(part, f"signals {bad_value(part.plain(), remedy)}")
        return {}
    if len(fields := part.fields()) > MOST_SIGNALS:
        reader.fault(part, f"signals has {len(fields)} entries; keep to {MOST_SIGNALS}")
        return {}
    signals = {}
    for name, each in fields:
        faults, signal = len(reader.faults), _signal(reader, name, each, kinds)
        if len(reader.faults) == faults:
            signals[name] = signal
    return signals


def query_of(signal: Signal, namespace: str, sources: Mapping[str, SourceEntry]) -> Query:
    entry = sources.get(signal.source)
    if entry is None or not entry.is_open_to(namespace):
        allowed = [name for name, each in sources.items() if each.is_open_to(namespace)]
        ask = f"have an operator add it, or this namespace, to the ConfigMap {SOURCES_CONFIG_MAP}"
        remedy = f"{ask}, or {suggestion(signal.source, allowed)}"
        raise NotAllowedError(f"is not one that the namespace {namespace} may use; {remedy if allowed else ask}")
    return Query(entry, _narrowed(signal, entry, namespace), namespace if "namespace" in entry.kind.reads else "")


def problem_in_any_namespace(signal: Signal, sources: Mapping[str, SourceEntry]) -> str | None:
    """For a manifest, which often gets its namespace only when it is applied."""
    if signal.source not in sources:
        return f"is not in the ConfigMap {SOURCES_CONFIG_MAP}; {suggestion(signal.source, sources)}"
    try:
        _narrowed(signal, sources[signal.source], "*")
    except NotAllowedError as refusal:
        return str(refusal)
    return None


def _narrowed(signal: Signal, entry: SourceEntry, namespace: str) -> dict[str, Any]:
    options, problems, _ = _options(
        f"is of kind {entry.kind.name}, and the signal", Place.of(signal.options), entry.kind
    )
    if problems:
        raise NotAllowedError(problems[0][1])
    for option, written in (entry.keys or {}).items():
        patterns, value = [pattern.replace(NAMESPACE, namespace) for pattern in written], options.get(option)
        if value is None and patterns:
            # Leaving an option out must not get round its patterns.
            default = next(each.default for each in entry.kind.options.values() if each.parameter == option)
            value = default if entry.kind.origin == BUILT_IN else default or ""
        for each in () if value is None else value if isinstance(value, list) else [value]:
            if not matches(key := each if isinstance(each, str) else as_written(each), patterns):
                like = f"use a key like {' or '.join(map(quote, patterns))}"
                raise NotAllowedError(
                    f"does not allow the key {quote(key)}; {like if patterns else f'it allows no {option}'}"
                )
    if entry.queries is None:
        return options
    if (name := options["query"]) not in entry.queries:
        raise NotAllowedError(f"offers only named queries, and not {quote(name)}; {suggestion(name, entry.queries)}")
    # A kind that is given the namespace binds it as a parameter.
    query = entry.queries[name]
    return {"query": query if "namespace" in entry.kind.reads else query.replace(NAMESPACE, namespace)}


def _signal(reader: FieldReader, name: str, part: Place, kinds: Catalog) -> Signal:
    where, given = f"signals.{name[:63]}", part.fields()
    if not re.fullmatch(r"[\w.-]{1,63}", name):
        reader.fault(part, f"signals has the name {quote(name)}; use up to 63 letters, digits and . _ -")
        return Signal("", {}, part.line)
    own = reader.fields(where, Place.of({key: each for key, each in given if fold(key) in SIGNAL_KEYS}), SIGNAL_KEYS)
    options = Place.of({key: each for key, each in given if fold(key) not in SIGNAL_KEYS}, part.line)
    # Offline the source's kind is unknown, so the options have to fit some kind. The nearest kind words the fault.
    nearest = min((_options(where, options, kind) for kind in kinds.values()), key=lambda each: each.distance)
    if "source" not in own:
        reader.fault(part, f"{where} lacks 'source'; name one of the operator's, as in {{source: jobs, list: celery}}")
    for line, problem in nearest.problems if given else ():
        reader.fault(Place(None, line), problem)
    source, missing = (
        reader.value(f"{where} {key}", own[key], partial(convert, annotation=kind)) if key in own else None
        for key, kind in zip(SIGNAL_KEYS, (str, float), strict=True)
    )
    return Signal(source or "", options.plain(), part.line, missing)


class _Trial(NamedTuple):
    options: dict[str, Any]
    # Each problem has its line.
    problems: list[tuple[int, str]]
    # Lower is nearer.
    distance: tuple[bool, int, int, int]


def _options(where: str, part: Place, kind: Plugin) -> _Trial:
    reader, options, fields = FieldReader(""), dict[str, Any](), dict[str, Place]()
    is_empty = not part.fields()
    with suppress(TooManyFaultsError):
        if is_empty and any(option.required for option in kind.options.values()):
            usual = "list, queue, topic, stream, field, query or metric"
            reader.fault(part, f"{where} does not say what to read; add {usual}")
        else:
            fields = reader.fields(where, part, kind.options)
            options = reader.options(where, part, fields, kind)
    check = _OPTION_PROBLEMS.get(kind.name) if kind.origin == BUILT_IN else None
    if check and not reader.faults and (problem := check(**options)):
        reader.fault(part, f"{where} cannot be read; {problem}")
    problems = [(fault.line or part.line, fault.problem) for fault in reader.faults]
    near_misses = sum("did you mean" in problem for _, problem in problems)
    return _Trial(options, problems, (bool(problems), -len(fields), -near_misses, 0 if is_empty else len(problems)))
