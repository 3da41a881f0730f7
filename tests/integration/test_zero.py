"""Waking, and the way back to zero."""

import asyncio
import signal

import pytest

from autoscaler.controller.deletion_costs import has_lowest_cost
from autoscaler.kube.resources import DEPLOYMENTS
from tests.integration.rig import until


def is_marked(app):
    return any(map(has_lowest_cost, app.pods.values()))


async def test_no_request_is_lost_at_any_step_to_zero(rig):
    async def interrupt(app, has_come):
        """Returns whether the revision's first pod answered."""
        (first,) = app.ready
        assert await app.call() == first, app.failures
        await until(lambda: app.condition("Active")["status"] == "True")
        await app.annotate({"min-scale": 0})
        await until(lambda: has_come(app))
        second = await app.call(ms=1500)
        assert not app.failures
        # No pod that is being removed takes the request.
        assert (first == second) == (first in app.pods)
        await until(lambda: not is_marked(app))
        return first == second

    inactive, marked, racing, written, gone = await asyncio.gather(
        *(rig.running(1, name, container_concurrency=1) for name in ("inactive", "marked", "racing", "written", "gone"))
    )
    # These two revisions stay at their step until the request has come, however late that is.
    await inactive.annotate({"scale-to-zero-pod-retention-period": "10m"})
    scale = DEPLOYMENTS.path(*marked.key, "scale")
    async with rig.refusing("deployments/scale", lambda: rig.api.patch(scale, {"spec": {"replicas": 1}}), ["marked"]):
        same_pod = await asyncio.gather(
            interrupt(inactive, lambda app: app.condition("Active")["status"] == "False"),
            interrupt(marked, is_marked),
            interrupt(gone, lambda app: not app.pods),
            # These pods may stay or go. A Deployment controller that is late never sees the count of zero.
            interrupt(written, lambda app: app.replicas == 0),
            interrupt(racing, lambda app: is_marked(app) or app.replicas == 0),
        )
    assert same_pod[:3] == [True, True, False]


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
async def test_a_request_held_while_the_controller_is_away_wakes_the_revision(rig, end):
    app = await rig.deploy()
    for pod in rig.podtide("controller"):
        rig.sandbox.signal_pod(*pod.key, end)
    assert await app.call()
