"""Follows the ConfigMaps that hold the cluster's defaults and the operator's profiles."""

from collections.abc import Callable
from dataclasses import replace

from autoscaler.controller.cluster import Cluster, ConfigMap
from autoscaler.controller.events import Events, Reference
from autoscaler.plugins.catalog import Catalog
from autoscaler.settings.keys import CONFIG_MAPS, read_config_map
from autoscaler.settings.profiles import PROFILES_CONFIG_MAP, read_profiles
from autoscaler.settings.resolve import Defaults


class Configuration:
    def __init__(self, cluster: Cluster, events: Events, catalog: Catalog, on_change: Callable[[], None]) -> None:
        self._cluster, self._events, self._on_change = cluster, events, on_change
        self.defaults = Defaults(catalog=catalog)
        for cache in cluster.config_maps.values():
            cache.listen(self._changed)

    def _changed(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        source = new or old
        assert source
        (namespace, name), data, before = source.key, new.data if new else {}, self.defaults
        if namespace == self._cluster.config_namespace and name in CONFIG_MAPS:
            values, faults = read_config_map(name, data, before.config)
            self.defaults = replace(before, config=before.config | values)
        elif namespace == self._cluster.namespace and name == PROFILES_CONFIG_MAP:
            profiles, faults = read_profiles(data, before.profiles, before.catalog)
            self.defaults = replace(before, profiles=profiles)
        else:
            return
        for fault in faults:
            subject = Reference("v1", "ConfigMap", source.key, source.uid)
            self._events.warn(subject, "BadSetting", f"ConfigMap {source.key}: {fault}")
        self._on_change()
