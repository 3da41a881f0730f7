"""The plugins that a policy can name, each described by its function's signature."""

import inspect
import pkgutil
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import decider.builtins
from decider.plugins.kinds import Kind, kind_of

BUILT_IN = "built-in"


@dataclass(frozen=True, slots=True)
class Option:
    parameter: str
    annotation: Any
    required: bool
    default: Any


@dataclass(frozen=True, slots=True)
class Plugin:
    name: str
    kind: Kind
    summary: str
    source: str
    stateful: bool
    # By the dashed name that a policy uses.
    options: Mapping[str, Option]
    function: Callable[..., Any] | None = field(default=None, compare=False)


Catalog = Mapping[str, Plugin]


@cache
def built_in_plugins() -> Catalog:
    modules = pkgutil.iter_modules(decider.builtins.__path__, "decider.builtins.")
    return {plugin.name: plugin for module in modules for plugin in plugins_in(import_module(module.name), BUILT_IN)}


def plugins_in(module: ModuleType, source: str) -> Iterator[Plugin]:
    return (describe(value, source) for value in vars(module).values() if kind_of(value))


def describe(function: Callable[..., Any], source: str) -> Plugin:
    """Raises TypeError when the function does not have a plugin's shape."""
    kind = kind_of(function)
    if kind is None:
        raise TypeError(f"{function!r} is not a plugin; decorate it with @recommender, @guard or @scorer")
    hints = typing.get_type_hints(function)
    parameters = list(inspect.signature(function).parameters.values())
    positional = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
    if not positional or [p.name for p in positional[1:]] not in ([], ["state"]):
        raise TypeError(f"{function.__name__} must take (fleet, *, options...) or (fleet, state, *, options...)")
    return Plugin(
        name=function.__name__.replace("_", "-"),
        kind=kind,
        summary=(inspect.getdoc(function) or "").partition("\n")[0],
        source=source,
        stateful=len(positional) == 2,
        options={p.name.replace("_", "-"): _option(p, hints) for p in parameters if p.kind is p.KEYWORD_ONLY},
        function=function,
    )


def _option(parameter: inspect.Parameter, hints: Mapping[str, Any]) -> Option:
    required = parameter.default is parameter.empty
    default = None if required else parameter.default
    annotation = hints.get(parameter.name, str if default is None else type(default))
    return Option(parameter.name, annotation, required, default)
