"""Checks the cluster's settings, in a ConfigMap or in whatever generates one."""

import ast
import difflib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from autoscaler.policy.checks.annotations import Reading, located, written_badly
from autoscaler.policy.checks.files import Problem
from autoscaler.policy.plugins.modules import PLUGINS_CONFIG_MAP, is_loaded
from autoscaler.policy.settings.budgets import BUDGETS_CONFIG_MAP, read_budgets
from autoscaler.policy.settings.keys import CONFIG_MAPS, read_config_map
from autoscaler.policy.settings.profiles import PROFILES_CONFIG_MAP, read_profiles
from autoscaler.policy.settings.resolve import Defaults
from autoscaler.policy.settings.sources import SOURCES_CONFIG_MAP, read_sources
from autoscaler.policy.yaml_tree import Place
from decider.plugins.tracebacks import failure

NAMES = (*CONFIG_MAPS, PROFILES_CONFIG_MAP, SOURCES_CONFIG_MAP, BUDGETS_CONFIG_MAP, PLUGINS_CONFIG_MAP)
# A longer plugin takes too long to parse during an admission request.
LONGEST_PLUGIN_CHECKED = 128 * 1024


def full_name(name: str) -> str:
    """Knative's operator, and charts after it, let the prefix be left out."""
    return f"config-{name}" if f"config-{name}" in NAMES else name


def config_problems(
    name: str, given: Iterable[tuple[str, Place]], defaults: Defaults, reading: Reading
) -> tuple[list[Problem], Defaults]:
    """Also returns the defaults that hold once the ConfigMap is applied."""
    if name not in NAMES:
        return [], defaults
    fields = dict(given := list(given))
    problems = list(written_badly(given, reading))
    known = {key: each for key, each in fields.items() if each.is_scalar and reading.knows(each)}
    texts = {key: field.text for key, field in known.items()}
    if name == PLUGINS_CONFIG_MAP:
        return [*problems, *_syntax_problems(known)], defaults
    if name == PROFILES_CONFIG_MAP:
        profiles, faults = read_profiles(texts, {}, defaults.catalog)
        return [*problems, *located(faults, fields)], replace(defaults, profiles={**defaults.profiles, **profiles})
    if name == SOURCES_CONFIG_MAP:
        sources, faults = read_sources(texts, {}, defaults.catalog)
        return [*problems, *located(faults, fields)], replace(defaults, sources={**defaults.sources, **sources})
    if name == BUDGETS_CONFIG_MAP:
        budgets, faults = read_budgets(texts, {})
        return [*problems, *located(faults, fields)], replace(defaults, budgets={**defaults.budgets, **budgets})
    values, faults = read_config_map(name, texts, {})
    # Knative has keys of its own there, so only a near miss is a fault.
    for key in fields.keys() - values.keys():
        if close := difflib.get_close_matches(key.lower()[:100], values, n=1, cutoff=0.88):
            problems.append(Problem(fields[key].line, f"{key} is not a known key; did you mean {close[0]!r}?"))
    # What a patch or a template leaves out may be set elsewhere.
    is_whole = not (reading.partial or reading.branching or len(known) < len(fields))
    applied = values if is_whole else {key: values[key] for key in texts.keys() & values.keys()}
    return [*problems, *located(faults, fields)], replace(defaults, config=defaults.config | applied)


def _syntax_problems(files: Mapping[str, Place]) -> Iterator[Problem]:
    """Syntax errors only warn, since the controller's Python may be newer than this one. Nothing is run."""
    for name, field in files.items():
        if is_loaded(name) and len(field.text) <= LONGEST_PLUGIN_CHECKED:
            try:
                with warnings.catch_warnings(action="ignore"):
                    ast.parse(field.text.encode(errors="replace"), name)
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                yield Problem(field.line, f"{name} will not load: it {failure(error, '')}", is_warning=True)
