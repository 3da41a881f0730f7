"""Follows the ConfigMaps and the Secret that set up TLS, tracing and the request log."""

import asyncio
import logging
from base64 import b64decode
from collections.abc import Mapping
from typing import Any, NamedTuple

from activator.service import Activator
from activator.tls.certificates import SECRET, TRUST_BUNDLE_LABEL
from autoscaler.kube.cache import Cache
from autoscaler.kube.client import Api
from autoscaler.kube.resources import CONFIG_MAPS, SECRETS, Json, Key, key_of
from autoscaler.wire import activator_settings as settings

log = logging.getLogger(__name__)

_NAMES = (settings.OWN_CONFIG_MAP, settings.NETWORK_CONFIG_MAP, settings.OBSERVABILITY_CONFIG_MAP)


class _ConfigMap(NamedTuple):
    key: Key
    data: Mapping[str, str]
    is_trust_bundle: bool


class Configuration:
    def __init__(self, api: Api, activator: Activator, own_namespace: str, config_namespace: str) -> None:
        self._activator, self._own_namespace, self._config_namespace = activator, own_namespace, config_namespace
        self._config_maps = {
            namespace: Cache(api, CONFIG_MAPS, _parse_config_map, namespace=namespace)
            for namespace in {own_namespace, config_namespace}
        }
        for cache in self._config_maps.values():
            cache.listen(lambda old, new: self._apply())
        self._secret = Cache(api, SECRETS, _parse_secret, namespace=config_namespace, name=SECRET)
        self._secret.listen(lambda old, new: activator.server.certificates.set_secret(new or {}))
        self._values: dict[str, Any] = {}
        self._needs_secret = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for cache in self._config_maps.values():
                tasks.create_task(cache.run())
            # Without Knative there is no such Secret, and no right to ask for it.
            await self._needs_secret.wait()
            tasks.create_task(self._secret.run())
            await self._secret.synced.wait()
            if not self._secret.all():
                log.warning(
                    "system-internal-tls is on, but the Secret %s/%s is missing", self._config_namespace, SECRET
                )

    async def wait_until_read(self) -> None:
        """Until then, a request might go to a pod in the clear."""
        for cache in self._config_maps.values():
            await cache.synced.wait()
        if self._needs_secret.is_set():
            await self._secret.synced.wait()

    def _apply(self) -> None:
        own = self._data(self._own_namespace, settings.OWN_CONFIG_MAP)
        observability = self._data(self._config_namespace, settings.OBSERVABILITY_CONFIG_MAP)
        self._read(settings.OBSERVABILITY_KEYS, {**observability, **own})
        self._read(settings.METRICS_KEYS, own)
        self._read(settings.TLS_KEYS, self._data(self._config_namespace, settings.NETWORK_CONFIG_MAP))
        activator, uses_tls = self._activator, settings.uses_internal_tls(self._values)
        activator.recorder.set_tracing(settings.tracing_of(self._values))
        activator.recorder.logs_requests = self._values["logging.enable-request-log"]
        activator.has_public_metrics = self._values["public-metrics"]
        bundles = (each for each in self._config_maps[self._config_namespace].all() if each.is_trust_bundle)
        activator.server.certificates.set_bundles(
            {f"{name} of ConfigMap {each.key}": text.encode() for each in bundles for name, text in each.data.items()}
        )
        activator.router.set_internal_tls(uses_tls)
        if uses_tls and self._config_namespace != self._own_namespace:
            self._needs_secret.set()

    def _data(self, namespace: str, name: str) -> Mapping[str, str]:
        config_map = self._config_maps[namespace].get(Key(namespace, name))
        return config_map.data if config_map else {}

    def _read(self, keys: settings.Keys, data: Mapping[str, str]) -> None:
        """A bad value leaves the last good one in force. The controller reports it on the ConfigMap."""
        for key, (default, parse) in keys.items():
            try:
                self._values[key] = parse(data[key].strip()) if key in data else default
            except ValueError:
                self._values.setdefault(key, default)


def _parse_config_map(manifest: Json) -> _ConfigMap | None:
    key, is_trust_bundle = key_of(manifest), TRUST_BUNDLE_LABEL in manifest["metadata"].get("labels", {})
    return _ConfigMap(key, manifest.get("data", {}), is_trust_bundle) if is_trust_bundle or key.name in _NAMES else None


def _parse_secret(manifest: Json) -> dict[str, bytes]:
    return {name: b64decode(text) for name, text in manifest.get("data", {}).items()}
