"""Waking, and the way back to zero."""

import asyncio
import signal

import pytest

from autoscaler.controller.deletion_costs import has_lowest_cost
from tests.integration.rig import until


async def test_no_request_is_lost_at_any_step_to_zero(rig):
    moments = {
        "inactive": lambda app: app.condition("Active")["status"] == "False",
        "marked": lambda app: any(map(has_lowest_cost, app.pods.values())),
        "written": lambda app: app.replicas == 0,
        "gone": lambda app: not app.pods,
    }

    async def interrupt(name, has_come):
        app = await rig.deploy(name, container_concurrency=1)
        first = await app.call()
        assert first, app.failures
        await until(lambda: app.condition("Active")["status"] == "True")
        await until(lambda: has_come(app))
        second = await app.call(ms=1500)
        assert not app.failures
        await until(lambda: not any(map(has_lowest_cost, app.pods.values())))
        return first == second

    same_pod = await asyncio.gather(*(interrupt(*moment) for moment in moments.items()))
    assert same_pod == [True, True, False, False]


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
async def test_a_request_held_while_the_controller_is_away_wakes_the_revision(rig, end):
    app = await rig.deploy()
    for pod in rig.podtide("controller"):
        rig.sandbox.signal_pod(*pod.key, end)
    assert await app.call()
