"""The cluster's releases of Kubernetes and Knative. Both are upgraded in place, while the controller runs."""

import asyncio
import logging
import re
from collections.abc import Callable

from autoscaler.controller.cluster import Cluster
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.resources import Json, Key

log = logging.getLogger(__name__)

POLL_S = 60.0
# Major and minor.
Release = tuple[int, int]


class Releases:
    """A release is None while it is not known."""

    def __init__(self, api: Api, cluster: Cluster, on_change: Callable[[], None]) -> None:
        self._api, self._cluster, self._on_change = api, cluster, on_change
        self.kubernetes: Release | None = None

    @property
    def knative(self) -> Release | None:
        namespace = self._cluster.config_namespace
        config = self._cluster.config_maps[namespace].get(Key(namespace, "config-autoscaler"))
        return _parse(config.version_label) if config else None

    async def run(self) -> None:
        while True:
            try:
                release = _kubernetes_release(await self._api.get("/version"))
            except ApiError as error:
                log.warning("the cluster's version cannot be read: %s", error)
            else:
                if release != self.kubernetes:
                    self.kubernetes = release
                    self._on_change()
            await asyncio.sleep(POLL_S)


def _kubernetes_release(info: Json) -> Release | None:
    """An API server that emulates an earlier release has only that one's features."""
    emulated = _parse(f"{info.get('emulationMajor')}.{info.get('emulationMinor')}")
    return emulated or _parse(info.get("gitVersion", ""))


def _parse(text: str) -> Release | None:
    found = re.match(r"v?([0-9]{1,3})\.([0-9]{1,3})", text)
    return (int(found[1]), int(found[2])) if found else None
