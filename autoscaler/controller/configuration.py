"""Follows the plugins, the cluster's defaults, and the operator's profiles, sources and budgets."""

import logging
from collections.abc import Callable
from dataclasses import replace

from autoscaler.controller.cluster import Cluster, ConfigMap
from autoscaler.controller.events import Events, Reference
from autoscaler.kube.resources import Key
from autoscaler.policy.plugins.loader import PluginLoader
from autoscaler.policy.plugins.modules import PLUGINS_CONFIG_MAP
from autoscaler.policy.settings.budgets import BUDGETS_CONFIG_MAP, read_budgets
from autoscaler.policy.settings.keys import CONFIG_MAPS, read_config_map
from autoscaler.policy.settings.profiles import PROFILES_CONFIG_MAP, read_profiles
from autoscaler.policy.settings.resolve import Defaults
from autoscaler.policy.settings.sources import SOURCES_CONFIG_MAP, read_sources

log = logging.getLogger(__name__)


class Configuration:
    def __init__(self, cluster: Cluster, events: Events, loader: PluginLoader, on_change: Callable[[], None]) -> None:
        self._cluster, self._events, self._loader, self._on_change = cluster, events, loader, on_change
        self.defaults = Defaults(catalog=loader.catalog)
        for cache in cluster.config_maps.values():
            cache.listen(self._changed)

    def plugins_changed(self) -> None:
        broken = tuple(f"{source} {fault}" for source, fault in self._loader.faults.items())
        for fault in set(broken).difference(self.defaults.broken_modules):
            if source := self._own(PLUGINS_CONFIG_MAP):
                self._events.warn(_reference(source), "BadPlugin", fault)
            else:
                log.warning("%s", fault)
        self.defaults = replace(self.defaults, catalog=self._loader.catalog, broken_modules=broken)
        for naming_plugins in filter(None, map(self._own, (PROFILES_CONFIG_MAP, SOURCES_CONFIG_MAP))):
            self._changed(naming_plugins, naming_plugins)
        self._on_change()

    def _changed(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        source = new or old
        assert source
        (namespace, name), data, before = source.key, new.data if new else {}, self.defaults
        if namespace != self._cluster.home_of(name):
            return
        if name in CONFIG_MAPS:
            values, faults = read_config_map(name, data, before.config)
            self.defaults = replace(before, config=before.config | values)
        elif name == PROFILES_CONFIG_MAP:
            profiles, faults = read_profiles(data, before.profiles, before.catalog)
            self.defaults = replace(before, profiles=profiles)
        elif name == SOURCES_CONFIG_MAP:
            sources, faults = read_sources(data, before.sources, before.catalog)
            self.defaults = replace(before, sources=sources)
        elif name == BUDGETS_CONFIG_MAP:
            budgets, faults = read_budgets(data, before.budgets)
            self.defaults = replace(before, budgets=budgets)
        else:
            return
        for fault in faults:
            self._events.warn(_reference(source), "BadSetting", f"ConfigMap {source.key}: {fault}")
        self._on_change()

    def _own(self, name: str) -> ConfigMap | None:
        return self._cluster.config_maps[self._cluster.namespace].get(Key(self._cluster.namespace, name))


def _reference(source: ConfigMap) -> Reference:
    return Reference("v1", "ConfigMap", source.key, source.uid)
