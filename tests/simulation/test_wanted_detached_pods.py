"""A detached pod that its revision still wants is a pod like any other. Every scene also fails if work is lost."""

import pytest

from tests.simulation.kubelet import CRASHES
from tests.simulation.scene import scene_of
from tests.simulation.settling import settle


def sync(scene, count):
    """Another writer lowers the count, and the pods are detached."""
    pods = scene.pods()
    scene.revision.set_count(count)
    scene.run.run_for(5)
    assert (scene.pods(), len(scene.detached())) == (pods, len(pods) - count)


@pytest.mark.parametrize("count", [0, 1])
def test_a_pause_keeps_them(count):
    with scene_of(3, max_scale=3) as scene:
        sync(scene, count)
        scene.revision.edit(paused_since=scene.now)
        scene.throughout(lambda: len(scene.ready()) == 3, 20)


@pytest.mark.parametrize("disruption_budget", [("minAvailable", 2), ("maxUnavailable", 1)], ids=str)
def test_a_disruption_budget_limits_their_eviction(disruption_budget):
    with scene_of(3, max_scale=3, disruption_budget=disruption_budget) as scene:
        sync(scene, 1)
        scene.revision.pulling_until[1] = scene.now + 20
        evicted = scene.detached()
        scene.evict(*evicted)
        scene.throughout(lambda: len(scene.ready()) >= 2, 25)
        scene.until(lambda: not scene.detached(), 20)


@pytest.mark.parametrize("removal", ["eviction", "rollout"])
def test_the_last_one_waits_for_its_replacement_however_long_ago_it_was_detached(removal):
    with scene_of(1, max_scale=1) as scene:
        config = {"metadata": {"name": "podtide-config", "namespace": "podtide-system"}}
        scene.world.api.put("configmaps", config | {"data": {"eviction-ceiling": "30s"}})
        sync(scene, 0)
        scene.run.run_for(30)
        scene.revision.pulling_until = dict.fromkeys((1, 2), scene.now + 15)
        scene.evict("a-1") if removal == "eviction" else scene.revision.roll_out()
        scene.throughout(scene.ready, 25)
        assert "a-1" not in scene.pods()


@pytest.mark.parametrize("count", [0, 1])
def test_a_rollout_of_a_version_that_crashes_leaves_them_serving(count):
    with scene_of(3, max_scale=3) as scene:
        sync(scene, count)
        scene.revision.defects[2] = CRASHES
        scene.revision.roll_out()
        scene.throughout(lambda: len(scene.ready()) >= 3, 60)
        assert settle(scene.world), "stuck, as it would be without podtide"


def test_a_rollout_replaces_them_no_faster_than_its_new_pods_get_ready():
    with scene_of(3, max_scale=3) as scene:
        sync(scene, 1)
        scene.revision.pulling_until = dict.fromkeys((1, 2), scene.now + 15)
        scene.revision.roll_out()
        scene.throughout(lambda: len(scene.ready()) >= 3, 30)
        assert len(scene.ready(version=2)) == len(scene.pods()) == 3


def test_a_pause_keeps_their_number_through_a_handover_and_an_eviction_until_someone_sets_the_count():
    with scene_of(3, max_scale=3) as scene:
        sync(scene, 1)
        scene.revision.edit(paused_since=scene.now)
        scene.run.run_for(2)
        scene.world.controllers.hand_over(scene.world.controllers.holder_of(scene.revision.key))
        scene.throughout(lambda: len(scene.ready()) == 3, 10)
        scene.evict(scene.detached()[0])
        scene.run.run_for(15)
        assert (len(scene.ready()), len(scene.detached())) == (3, 1)
        scene.revision.set_count(0)
        scene.until(lambda: not scene.pods(), 10)


def test_events_count_them():
    with scene_of(3, max_scale=4) as scene:
        sync(scene, 0)
        scene.revision.set_bounds(4, 4)
        scene.until(lambda: len(scene.ready()) == 4, 10)
        assert "ScaledUp From 3 to 4 pods" in scene.run.story()


def test_they_make_way_for_a_rollout_that_has_no_other_room():
    with scene_of(3, max_scale=3, nodes=(3,)) as scene:
        sync(scene, 0)
        scene.revision.roll_out()
        scene.until(lambda: len(scene.ready(version=2)) == len(scene.pods()) == 3, 20)
