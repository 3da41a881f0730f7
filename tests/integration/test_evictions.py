"""Evictions, on the real API server and with the real kubectl."""

import asyncio
import secrets

from autoscaler.kube.client import ApiError
from autoscaler.kube.removals import Status
from autoscaler.kube.resources import DISRUPTION_BUDGETS, PODS
from autoscaler.sandbox.handle import client_environment
from autoscaler.sandbox.programs import programs_folder
from tests.integration.rig import until
from tests.integration.test_holds import GUARDED


async def evict(rig, pod):
    """One try. Returns why it was refused, or None."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    try:
        await rig.api.create(PODS.path(rig.namespace, pod, "eviction"), eviction)
    except ApiError as error:
        if error.status != 429:
            raise
        return str(error)
    return None


async def test_kubectl_drain_waits_for_the_job_and_says_why_while_the_revision_serves(rig):
    app = await rig.running(1, f"app-{secrets.token_hex(3)}", policy=GUARDED)
    (worker,) = app.ready
    await app.instruct(worker, background=600)
    await app.load(1)
    node = app.pods[worker].node
    words = ("drain", node, f"--pod-selector=app={app.name}")

    await asyncio.to_thread(rig.sandbox.kubectl, *words, "--dry-run=server", "--timeout=20s")
    assert not [write for write in app.writes() if write.resource == "pods"]

    kubectl = await asyncio.create_subprocess_exec(
        programs_folder() / "kubectl",
        *words,
        env=client_environment(rig.sandbox.folder),
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        async with asyncio.timeout(60):
            while b"metric-above: activity is above 0" not in (line := await kubectl.stderr.readline()):
                assert line, "kubectl ended"
            await until(lambda: worker not in app.answered_by[-5:])
            await app.instruct(worker, background=0)
            await kubectl.communicate()
    finally:
        if kubectl.returncode is None:
            kubectl.kill()
        await asyncio.to_thread(rig.sandbox.kubectl, "uncordon", node)
    await until(lambda: len(app.pods) == 1)
    await app.load(0)
    assert (kubectl.returncode, worker in app.pods, app.failures) == (0, False, [])


async def test_a_pod_is_cordoned_only_within_its_disruption_budget(rig):
    # First, so that the controller knows the budget by the time of the eviction.
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"app": "app"}}}
    await rig.api.create(DISRUPTION_BUDGETS.path(rig.namespace), {"metadata": {"name": "app"}, "spec": spec})
    # With room for a replacement, the budget would soon be satisfied.
    app = await rig.deploy("app", {"min-scale": 2, "max-scale": 2}, policy=GUARDED)
    worker, _ = await until(lambda: len(app.ready) == 2 and app.ready)
    await app.instruct(worker, background=600)

    def status():
        return app.pods[worker].annotations.get(Status.KEY, "")

    assert await evict(rig, worker)
    await until(lambda: "PodDisruptionBudget" in status())
    assert "PodDisruptionBudget" in await evict(rig, worker)
    await rig.api.patch(DISRUPTION_BUDGETS.path(rig.namespace, "app"), {"spec": {"minAvailable": 1}})
    assert await evict(rig, worker)
    await until(lambda: '"cordoned":true' in status())


async def test_a_pod_with_no_guard_is_evicted_at_the_first_try(rig):
    app = await rig.running(1)
    assert await evict(rig, app.ready[0]) is None
