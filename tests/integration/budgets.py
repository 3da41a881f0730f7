"""A budget of one's own in the sandbox."""

from contextlib import asynccontextmanager

from autoscaler.kube import resources
from autoscaler.wire.placement import shard_of
from tests.integration.rig import SYSTEM


@asynccontextmanager
async def budget(rig, limit):
    """Gives its name."""
    path, name = resources.CONFIG_MAPS.path(SYSTEM, "podtide-budgets"), rig.namespace
    await rig.api.apply(path, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "podtide-budgets"}})
    await rig.api.patch(path, {"data": {name: f"{{limit: {limit}, namespaces: [test-*], shared: true}}"}})
    try:
        yield name
    finally:
        await rig.api.patch(path, {"data": {name: None}})


def holder_of(rig, key):
    return rig.leases.get(resources.Key(SYSTEM, f"shard-{shard_of(key)}")).holder


def name_under_another_controller(rig, app):
    names = (f"batch{number}" for number in range(200))
    keys = (resources.Key(rig.namespace, name) for name in names)
    return next((key.name for key in keys if holder_of(rig, key) != holder_of(rig, app.key)), None)
