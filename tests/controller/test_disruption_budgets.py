"""An eviction that a PodDisruptionBudget holds up."""

import pytest

from autoscaler.kube.removals import Status
from tests.controller.rig import throughout, until
from tests.controller.surroundings import GUARDED, running, set_activity
from tests.controller.test_evictions import allow, drain


async def test_a_pod_is_cordoned_only_within_its_disruption_budget_and_no_longer_than_its_client_tries(rig):
    def status():
        return app.manifest("pods", worker)["metadata"].get("annotations", {}).get(Status.KEY, "")

    allow(rig, 0)
    app = await running(rig, 2, settings={"max-scale": 2}, policy=GUARDED)
    set_activity(app, 100, worker := app.pods[0])
    assert await app.evict(worker)
    await until(lambda: "PodDisruptionBudget" in status())
    assert "PodDisruptionBudget" in await app.evict(worker)
    assert not app.cordoned
    allow(rig, 1)
    await until(lambda: '"cordoned":true' in status() and app.is_cordoned(worker))
    await until(lambda: '"cordoned":false' in status(), 60)
    await throughout(lambda: worker in app.pods and not app.condition("PodsProtected"), 10)
    assert not app.is_cordoned(worker)


@pytest.mark.parametrize("pods", [1, 2])
@pytest.mark.parametrize("recommender", ["window", "{use: window, max-scale-down-rate: 2}"])
async def test_replacements_behind_a_blocked_eviction_do_not_keep_an_idle_revision_up(rig, pods, recommender):
    allow(rig, 0)
    rig.store.edit("poddisruptionbudgets", "default", "all", {"spec": {"minAvailable": 9}})
    app = await running(rig, pods, policy=f"{GUARDED}recommenders: [{recommender}]")
    for pod in app.pods:
        drain(app, pod)
    app.load = 1
    await until(lambda: app.replicas == 2 * pods)
    await throughout(lambda: app.replicas == 2 * pods, 20)
    app.load = 0
    app.annotate({"min-scale": 0})
    await until(lambda: app.replicas == 0, 60)
