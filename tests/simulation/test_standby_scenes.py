"""Standby beside Deployments and the scheduler."""

from tests.simulation.scene import scene_of
from tests.simulation.setting import StandbySetting


def test_a_standby_pod_gives_its_room_to_a_rollout():
    with scene_of(2, nodes=(2,), max_scale=2, standby=StandbySetting()) as scene:
        scene.revision.set_bounds(1, 2)
        scene.until(lambda: any(app.is_asleep for app in scene.apps.values()), 30)
        scene.revision.roll_out()
        scene.until(lambda: len(scene.ready(version=2)) == len(scene.pods()) == 2, 60)
        scene.until(lambda: sum(app.is_asleep for app in scene.apps.values()) == 1, 30)
