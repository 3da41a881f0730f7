"""`max-hold` runs from when a pod gets no new work, since only then can its work be expected to end."""

import asyncio

from tests.controller.rig import throughout, until
from tests.controller.test_evictions import GUARDED, drain, working
from tests.controller.test_long_waits import TOLD, burst, is_stopped

PULLING = {"status": {"phase": "Pending", "conditions": [], "containerStatuses": []}}


async def test_the_last_pod_has_all_of_max_hold_once_it_stops_serving(rig):
    app = await working(rig, 1, policy=GUARDED + "\nmax-hold: 45s")
    draining = drain(app, "app-0")
    await until(lambda: app.replicas == 2)
    app.add_pod(PULLING)
    await until(lambda: app.is_cordoned("app-0"), 700)
    await throughout(lambda: not draining.done(), 44)
    await until(draining.done, 10)


async def test_a_worker_that_took_jobs_through_a_pause_has_all_of_max_hold_again(rig):
    app = await working(rig, 2, policy=TOLD + "\nmax-hold: 45s", settings={"max-scale": 2})
    assert not await burst(app, "app-0")
    await until(lambda: not is_stopped(app, "app-0"))
    await asyncio.sleep(60)
    draining = drain(app, "app-0")
    await throughout(lambda: not draining.done(), 44)
    await until(draining.done, 10)


async def test_the_last_pod_stops_serving_in_time_to_finish_before_a_short_ceiling(rig):
    rig.configure("podtide-config", {"eviction-ceiling": "5m"})
    app = await working(rig, 1)
    draining = drain(app, "app-0")
    await until(lambda: app.replicas == 2)
    app.add_pod(PULLING)
    await until(lambda: draining.done() or app.is_cordoned("app-0"), 700)
    await throughout(lambda: not draining.done(), 120)
