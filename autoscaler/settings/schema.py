"""The policy's JSON Schema, for editors. It knows only the usual spelling of each name, and no range."""

import types
import typing
from datetime import timedelta
from typing import Any, Literal

from autoscaler.kube.resources import Json
from autoscaler.plugins.catalog import Catalog, Plugin
from autoscaler.settings.policy import LISTS
from autoscaler.settings.policy_reader import MOST_ENTRIES
from decider.plugins.kinds import Kind
from decider.plugins.snapshot import Quantity

_DURATION = {"type": "string", "pattern": "^([0-9.]+(ns|us|ms|s|m|h))+$"}
_QUANTITY = {"type": ["string", "number"]}
_PLAIN: dict[Any, Json] = {
    str: {"type": ["string", "number", "boolean"]},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    timedelta: _DURATION,
    Quantity: _QUANTITY,
    types.NoneType: {"type": "null"},
}


def policy_schema(catalog: Catalog) -> Json:
    memory = _object({"base": _QUANTITY, "per-unit": _QUANTITY, "wait": _DURATION}, ["base", "per-unit"])
    properties = {
        **{
            name: _entries([plugin for _, plugin in sorted(catalog.items()) if plugin.kind is kind])
            for name, kind in LISTS.items()
        },
        "scrape": _object({"port": _PLAIN[int], "path": {"type": "string", "pattern": "^/"}}),
        "size": _object({"header": {"type": "string"}, "budget": _PLAIN[int], "memory": memory}),
        "max-hold": _DURATION,
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "podtide policy", **_object(properties)}


def _entries(plugins: list[Plugin]) -> Json:
    bare = [plugin.name for plugin in plugins if not any(option.required for option in plugin.options.values())]
    return {"type": "array", "maxItems": MOST_ENTRIES, "items": {"anyOf": [{"enum": bare}, *map(_entry, plugins)]}}


def _entry(plugin: Plugin) -> Json:
    own = {"use": {"const": plugin.name}, "shadow": _PLAIN[bool]} | (
        {"weight": _PLAIN[float]} if plugin.kind is Kind.SCORER else {}
    )
    options = {name: _of_type(option.annotation) for name, option in plugin.options.items()}
    required = [name for name, option in plugin.options.items() if option.required]
    return {"description": plugin.summary, **_object(own | options, ["use", *required])}


def _of_type(annotation: Any) -> Json:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _of_type(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _of_type(arguments[1])}
    return {"anyOf": list(map(_of_type, arguments))} if origin else _PLAIN[annotation]


def _object(properties: Json, required: list[str] | None = None) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
        **({"required": required} if required else {}),
    }
