"""Races that only rare seeds of the simulation meet, each brought about on purpose."""

import asyncio

import pytest

from autoscaler.controller.budgets.records import Records, lease_name
from autoscaler.controller.sharding.membership import VALID_S
from autoscaler.kube.client import ApiError
from autoscaler.kube.resources import Key
from decider.removal.workload import WriteResult
from tests.controller.rig import SYSTEM, throughout, until
from tests.controller.test_evictions import IDLE, working
from tests.controller.test_writes import actions, writes_for
from tests.in_memory.transport import InMemoryTransport


class Lag:
    """While `is_on`, watches bring no news of pods."""

    def __init__(self):
        self.is_on, self._late = False, []

    def channel(self, receive):
        def send(event):
            if self.is_on and "containers" in event["object"].get("spec", ()):
                self._late.append((receive, event))
            else:
                receive(event)

        return send

    def end(self):
        self.is_on = False
        for receive, event in self._late:
            receive(event)


@pytest.fixture
def lag(monkeypatch):
    lag = Lag()
    monkeypatch.setattr(InMemoryTransport, "watch_channel", lag.channel)
    return lag


async def test_a_scale_down_lets_only_its_victim_past_the_webhook(rig):
    app = await working(rig, 2)
    app.serve_metrics(IDLE, "app-1")
    app.annotate({"min-scale": 1})
    await until(lambda: app.replicas == 1)
    assert [await app.delete_as(pod) for pod in ("app-0", "app-1")] == [404, 200]


async def test_a_working_pod_that_has_turned_unready_is_protected(rig):
    app = await working(rig, 2)
    app.edit("pods", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "app-0")
    assert "podtide holds app-0" in await app.evict("app-0")
    assert await app.delete_as("app-0") == 404
    assert app.exists("app-0")


async def test_a_pod_that_the_cache_does_not_have_yet_is_protected(rig, lag):
    app = await working(rig, 1)
    lag.is_on = True
    new = app.add_pod()
    assert "podtide holds" in await app.evict(new)


async def test_a_controller_takes_no_shard_until_its_cache_shows_the_last_holders_marks(rig, lag):
    app = rig.app(pods=1)
    labels = {"podtide.dev/component": "controller"}
    rig.add_pod(Key(SYSTEM, "controller"), "controller", [{"name": "app"}], {"metadata": {"labels": labels}})
    lag.is_on = True
    starting = asyncio.create_task(rig.start())
    await until(lambda: rig.controller)
    await throughout(lambda: not app.revision, 5)
    lag.end()
    await until(lambda: app.revision, 1)
    await starting


async def test_a_controller_that_cannot_renew_its_lease_writes_nothing(rig):
    app = await rig.running(1)

    async def refuse_leases(call):
        if call.plural == "leases" and call.method != "GET":
            raise call.error(500, "unavailable")

    rig.store.intercept = refuse_leases
    await asyncio.sleep(VALID_S)
    app.annotate({"min-scale": 2})
    await throughout(lambda: app.replicas == 1, 5)
    rig.store.intercept = None
    await until(lambda: app.replicas == 2)


async def test_a_budgets_record_is_not_written_from_a_stale_view(rig):
    records = Records(rig.api, SYSTEM)
    await records.write("gpus", None, "pods", {})
    stale = records.cache.get(Key(SYSTEM, lease_name("gpus")))
    await records.write("gpus", stale, "nvidia.com/gpu", {})
    with pytest.raises(ApiError, match="409"):
        await records.write("gpus", stale, "pods", {})


async def test_a_rise_within_a_budget_is_only_for_the_deployment_that_it_was_reserved_for(rig):
    app = rig.app(pods=2)
    writes = writes_for(app, budgeted=True)
    app.edit("deployments", {"status": {"readyReplicas": 1}})
    assert ((await writes.carry_out(actions(3))).raised, app.replicas) == (WriteResult.CONFLICT, 2)
