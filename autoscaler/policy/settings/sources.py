"""The operator's ConfigMap of sources. No fault quotes a URL or a setting, since it may hold a credential."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from autoscaler.policy.plugins.catalog import BUILT_IN, Catalog, Plugin, source_kinds
from autoscaler.policy.plugins.options import convert
from autoscaler.policy.settings.faults import Fault, fold, quote, suggestion
from autoscaler.policy.settings.fields import FieldReader, from_text, read_entries
from autoscaler.policy.settings.key_owners import NAMESPACE, leaky_pattern, leaky_query
from autoscaler.policy.settings.namespaces import NO_NAMESPACES, Grant, parse_namespaces, still_granted
from autoscaler.policy.settings.values import duration
from autoscaler.policy.source_kinds import kafka, postgres, rabbitmq, redis_entry, sqs
from autoscaler.policy.yaml_tree import Place, Plain

SOURCES_CONFIG_MAP = "podtide-sources"
DEFAULT_INTERVAL_S = 1.0
# A queue's length is cheap to read, and the kinds that are read every 2 s follow data that is seconds old anyway.
INTERVALS_S = {
    "redis": 0.5,
    "rabbitmq": 0.5,
    "nats": 0.5,
    "postgres": 0.5,
    "prometheus": 2.0,
    "external-metrics": 2.0,
    # AWS bills each poll.
    "sqs": 5.0,
}
DEFAULT_TIMEOUT_S = 2.0
_SCHEMES = {
    "http": ("http", "https"),
    "prometheus": ("http", "https"),
    "redis": ("redis", "rediss"),
    "rabbitmq": ("http", "https"),
    "nats": ("nats", "tls"),
    "postgres": ("postgresql", "postgres"),
}
# By first scheme: what may follow the port, and the remedy if something else does.
_URL_ENDS = {
    "redis": (r"(/[0-9]{0,9})?", "put only a database's number after the port, as in redis://HOST:6379/0"),
    "nats": ("/?", "put nothing after the port"),
    "postgresql": (
        rf"/[^/?]+(\?sslmode=({'|'.join(postgres.SSL_MODES)}))?",
        f"put /DATABASE after the port, and then at most ?sslmode= with one of {', '.join(postgres.SSL_MODES)}",
    ),
}
# The kinds that judge their own url and settings, and raise ValueError with the remedy.
_ENTRY_CHECKS = {
    "kafka": kafka.check_entry,
    "rabbitmq": rabbitmq.check_entry,
    "redis": redis_entry.check_entry,
    "sqs": sqs.check_entry,
}
_COMMON_KEYS = ("kind", "namespaces", "shared", "interval", "timeout")
# By built-in kind; any other kind takes `_PLUGIN_KEYS`.
_OWN_KEYS = {
    "http": ("url", "secret", "keys"),
    "prometheus": ("url", "secret", "queries"),
    "external-metrics": ("keys",),
    "nats": ("url", "secret", "keys"),
    "postgres": ("url", "secret", "queries"),
}
_PLUGIN_KEYS = ("url", "secret", "settings", "keys")
# By built-in kind: the options of a signal that `keys` applies to. Its other options only narrow what is read.
_KEYED_OPTIONS = {
    "redis": ("list", "stream"),
    "http": ("field",),
    "external-metrics": ("metric",),
    "rabbitmq": ("queue",),
    "nats": ("stream",),
    "kafka": ("topic",),
    "sqs": ("queue",),
}
# What usually follows a namespace in a key, where that is not a colon.
_SEPARATORS = {"http": ".", "rabbitmq": ".", "kafka": ".", "sqs": "_"}
_OR_SHARE = "or, if the namespaces may read each other's data, set 'shared: true'"


@dataclass(frozen=True, slots=True)
class SourceEntry(Grant):
    name: str
    kind: Plugin
    interval: float
    timeout: float = DEFAULT_TIMEOUT_S
    url: str = field(default="", repr=False)
    secret: str = ""
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The patterns that each of a signal's options has to match. None allows any key, or any query.
    keys: Mapping[str, list[str]] | None = None
    queries: Mapping[str, str] | None = None


def read_sources(
    data: Mapping[str, str], last_good: Mapping[str, SourceEntry], catalog: Catalog
) -> tuple[dict[str, SourceEntry], list[Fault]]:
    return still_granted(*read_entries(data, last_good, partial(_entry, kinds=source_kinds(catalog))), data)


def _entry(reader: FieldReader, name: str, document: Place, kinds: Catalog) -> SourceEntry | None:
    written = next((part for key, part in document.fields() if fold(key) == "kind"), None)
    if written is None or not written.is_text:
        reader.fault(document, "lacks 'kind'; write a map such as {kind: redis, url: URL, namespaces: [shop]}")
        return None
    named = (kind for each, kind in kinds.items() if fold(each) == fold(written.text))
    # An operator's own `rabbit_mq` wins over the built-in `rabbitmq` too.
    kind = min(named, key=lambda each: each.origin == BUILT_IN, default=None)
    if kind is None:
        reader.fault(
            written, f"kind is {quote(written.text)}, which is not installed; {suggestion(written.text, kinds)}"
        )
        return None

    built_in = kind.name if kind.origin == BUILT_IN else ""
    # A URL with a comma, and no quotes around it, falls apart into a value and a key.
    if stray := next((part for key, part in document.fields() if not re.fullmatch(r"[\w -]+", key)), None):
        reader.fault(stray, "has a key that is no name; put the url in quotes")
        return None
    fields = reader.fields(
        f"a source of kind {kind.name}", document, (*_COMMON_KEYS, *_OWN_KEYS.get(built_in, _PLUGIN_KEYS))
    )
    values: dict[str, Any] = {"interval": INTERVALS_S.get(built_in, DEFAULT_INTERVAL_S), "namespaces": []}
    for key, part in fields.items():
        if key in ("url", "settings", "secret"):
            values[key] = _unquoted_value(reader, key, part, built_in)
        elif key == "keys":
            values[key] = reader.value(key, part, partial(_keys, kind=kind, options=_KEYED_OPTIONS.get(built_in)))
        elif key != "kind":
            values[key] = reader.value(key, part, _PARSERS[key])
    if "namespaces" not in fields:
        reader.fault(document, NO_NAMESPACES)
    if built_in in _SCHEMES and "url" not in fields:
        reader.fault(document, f"lacks 'url'; set one that starts with {_SCHEMES[built_in][0]}://")
    entry = SourceEntry(name, kind, **values)
    if not reader.faults and (problem := _own_problem(entry, built_in)):
        reader.fault(fields.get("queries") or document, problem)
    if not reader.faults and entry.separates_tenants and (leak := _leak(entry, built_in)):
        reader.fault(fields.get("keys") or fields.get("queries") or fields["namespaces"], f"{leak}; {_OR_SHARE}")
    return entry


def _keys(value: Plain, kind: Plugin, options: tuple[str, ...] | None) -> dict[str, list[str]]:
    if options and not isinstance(value, dict):
        # Another vhost may have a queue of the same name, so only a map opens one.
        return ({"vhost": ["/"]} if "vhost" in kind.options else {}) | dict.fromkeys(options, convert(value, list[str]))
    by_fold = {fold(name): option.parameter for name, option in kind.options.items()}
    if not isinstance(value, dict) or not all(fold(name) in by_fold for name in value):
        raise ValueError(f"write a map from the kind's options ({', '.join(kind.options)}) to lists of patterns")
    # An option that the operator has not listed may be another way to another namespace's data.
    closed: dict[str, list[str]] = {parameter: [] for parameter in by_fold.values()}
    return closed | {by_fold[fold(name)]: convert(patterns, list[str]) for name, patterns in value.items()}


def _own_problem(entry: SourceEntry, built_in: str) -> str | None:
    try:
        if built_in in _ENTRY_CHECKS:
            _ENTRY_CHECKS[built_in](entry.url, entry.settings)
    except ValueError as remedy:
        return f"cannot be used; {remedy}"
    return _sql_problem(entry.queries) if built_in == "postgres" else None


def _sql_problem(queries: Mapping[str, str] | None) -> str | None:
    if not queries:
        return "lacks 'queries', and a policy may not write SQL; add queries: {waiting: 'SELECT count(*) FROM jobs'}"
    for name, query in queries.items():
        try:
            postgres.statement(query)
        except ValueError as remedy:
            return f"queries has {quote(name)}, which cannot be used; {remedy}"
    return None


def _leak(entry: SourceEntry, built_in: str) -> str | None:
    """How one namespace could read another's data, with the remedy."""
    if entry.keys is None and entry.queries is None and entry.kind.options:
        own = f"'{NAMESPACE}{_SEPARATORS.get(built_in, ':')}*'"
        example = f"keys: [{own}]" if built_in else f"keys: {{{next(iter(entry.kind.options))}: [{own}]}}"
        if built_in == "prometheus":
            example = f"queries: {{lag: 'sum(lag{{namespace=\"{NAMESPACE}\"}})'}}"
        return f"is open to several namespaces, and each could read all of it; say what each may read, as in {example}"
    remedy = f"start with fixed text, and follow {NAMESPACE} with a character that no namespace's name has, such as ':'"
    for patterns in (entry.keys or {}).values():
        if pattern := leaky_pattern(patterns, entry.namespaces):
            return f"keys has {quote(pattern)}, which can match another namespace's keys; {remedy}, in one form for all"
    for name, query in (entry.queries or {}).items():
        if leaky_query(query, entry.namespaces):
            return f"queries has {quote(name)}, whose =~ can match another namespace's series; use =, or {remedy}"
    return None


def _unquoted_value(reader: FieldReader, key: str, part: Place, built_in: str) -> Any:
    try:
        if key == "settings":
            return convert(part.plain(), dict[str, str])
        text = convert(part.plain(), str).strip()
        return _secret_name(text) if key == "secret" else _url(text, _SCHEMES.get(built_in))
    except ValueError as remedy:
        reader.fault(part, f"{key} cannot be used; {remedy}")
        return None


def _secret_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", text):
        raise ValueError("set the name of a Secret in podtide's own namespace")
    return text


def _url(text: str, schemes: tuple[str, ...] | None) -> str:
    if schemes is None:
        return text
    parts = None
    with suppress(ValueError):
        urls = [urlsplit(each) for each in (redis_entry.server_urls(text) if schemes[0] == "redis" else [text])]
        parts = urls[-1] if all(url.hostname and url.port != 0 and url.scheme in schemes for url in urls) else None
    if "@" in text.partition("?")[0] or (parts and "password" in dict(parse_qsl(parts.query))):
        raise ValueError(
            "move the user and the password to a Secret, as username and password, and name it in 'secret'"
        )
    if parts is None or re.search(r"\s", text):
        raise ValueError(f"set {' or '.join(f'{scheme}://HOST:PORT' for scheme in schemes)}, with a path if needed")
    allowed, remedy = _URL_ENDS.get(schemes[0], (".*", ""))
    if not re.fullmatch(allowed, f"{parts.path}?{parts.query}".removesuffix("?")):
        raise ValueError(remedy)
    return f"{parts.scheme}:{text.partition(':')[2]}"


_PARSERS: dict[str, Callable[[Plain], Any]] = {
    "namespaces": parse_namespaces,
    "interval": from_text(duration("5s", 0.1, 3600)),
    "timeout": from_text(duration("2s", 0.1, 30)),
    "shared": partial(convert, annotation=bool),
    "queries": partial(convert, annotation=dict[str, str]),
}
