"""What is wrong in the operator's ConfigMaps and plugin files, and which revisions it concerns."""

from collections.abc import Iterator

from autoscaler.policy.settings.budgets import BUDGETS_CONFIG_MAP
from autoscaler.policy.settings.keys import CONFIG_MAPS, KNATIVE
from autoscaler.policy.settings.namespaces import matches
from autoscaler.policy.settings.resolve import Defaults, Settings
from autoscaler.policy.settings.sources import SOURCES_CONFIG_MAP


def _entry_fault(defaults: Defaults, config_map: str, name: str, namespace: str) -> str | None:
    """None also if the entry is not open to the namespace, which must learn nothing of it."""
    broken = defaults.broken_entries.get((config_map, name))
    return broken.message if broken and matches(namespace, broken.namespaces) else None


def fault_of_missing_source(defaults: Defaults, name: str, namespace: str) -> str | None:
    """For a source that the operator has written, and that has no good version."""
    return None if name in defaults.sources else _entry_fault(defaults, SOURCES_CONFIG_MAP, name, namespace)


def entry_faults(settings: Settings, defaults: Defaults, namespace: str) -> set[str]:
    """The faults in the sources, the budget and the cluster's keys that a revision uses."""
    used = [(SOURCES_CONFIG_MAP, signal.source) for signal in settings.policy.signals.values()]
    used += [(BUDGETS_CONFIG_MAP, settings.budget.name)] if settings.budget else []
    for config_map, key in defaults.broken_entries:
        if config_map in CONFIG_MAPS and KNATIVE + key.removeprefix("stable-") not in settings.values:
            used.append((config_map, key))
    return {fault for config_map, name in used if (fault := _entry_fault(defaults, config_map, name, namespace))}


def plugin_file_faults(settings: Settings, defaults: Defaults, namespace: str) -> set[str]:
    """The faults in the plugin files that a revision uses, or may be missing."""
    broken = defaults.broken_modules
    return {f"plugin file {broken[name]}" for name in _files_used(settings, defaults, namespace) if name in broken}


def _files_used(settings: Settings, defaults: Defaults, namespace: str) -> Iterator[str]:
    yield from (entry.plugin.origin for entry in settings.policy.entries)
    for signal in settings.policy.signals.values():
        if (source := defaults.sources.get(signal.source)) and source.is_open_to(namespace):
            yield source.kind.origin
        elif fault_of_missing_source(defaults, signal.source, namespace):
            # A file that has never loaded cannot tell which plugins it has.
            yield from defaults.broken_modules


def ungranted_claim(settings: Settings, defaults: Defaults, namespace: str | None) -> str | None:
    """A priority or weight that counts for less, since the operator has set no cap. None is any namespace."""
    if not ((claim := settings.budget) and (budget := defaults.budgets.get(claim.name))):
        return None
    return budget.ungranted(claim, namespace) if namespace is None or budget.is_open_to(namespace) else None
