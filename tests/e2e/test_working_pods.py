"""A job outlasts its pod's grace period through a drain, a new revision and garbage collection. The pod then goes."""

import asyncio

from autoscaler.kube.resources import DEPLOYMENTS, REVISIONS
from autoscaler.kube.revisions import NO_GC_KEY
from tests.e2e.jobs import Job, guarded_service
from tests.e2e.knative import CONFIG_GC
from tests.e2e.kubectl import kubectl, running_kubectl
from tests.e2e.service import until
from tests.e2e.together import in_session, together

COLLECT_AT_ONCE = {"min-non-active-revisions": "0", "max-non-active-revisions": "0"}


@together
async def test_a_working_pod_outlives_the_rollout_of_a_new_revision(knative):
    async with guarded_service(knative, "replaced") as service:
        old, new = service.first, service.second
        job = await Job.start(service)
        await service.load(2)
        await service.change({"template": {"metadata": {"labels": {"version": "2"}}}})
        await job.runs_until(lambda: old.condition("ScaleDownAllowed") == ("False", "PodsHeld"))
        await job.outlasts_the_grace_period()
        assert set(await service.answers(10)) <= new.pods

        await job.finish()
        await until(lambda: job.pod is None and old.at_zero)


@in_session
async def test_knative_collects_an_old_revision_only_after_its_job(alone):
    def is_marked(revision):
        return NO_GC_KEY in revision.find(REVISIONS)["metadata"]["annotations"]

    async with (
        alone.configured(COLLECT_AT_ONCE, CONFIG_GC),
        guarded_service(alone, "collected") as service,
        alone.service("unguarded") as unguarded,
    ):
        old, job = service.first, await Job.start(service)
        await job.runs_until(lambda: is_marked(old))
        await asyncio.gather(
            *(each.change({"template": {"metadata": {"labels": {"version": "2"}}}}) for each in (service, unguarded))
        )
        await job.runs_until(lambda: unguarded.first.find(REVISIONS) is None)
        await job.outlasts_the_grace_period()
        # The mark has rolled nothing.
        assert old.find(DEPLOYMENTS)["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == "1"

        await job.finish()
        await until(lambda: job.pod is None and old.find(REVISIONS) is None)
        # Endpoints may empty as they are deleted with their revision.
        for each in (service, unguarded):
            each.emptied = [name for name in each.emptied if name != each.first.name]


@in_session
async def test_a_node_drain_waits_for_the_job_and_says_why_while_the_revision_serves(alone):
    async with guarded_service(alone, "drained") as service:
        revision, job = service.first, await Job.start(service)
        node, refusals = job.pod.node, []
        # The rest of the node is left alone: it may hold the ingress, or be the only one.
        selector = f"--pod-selector=serving.knative.dev/serviceUID={service.manifest['metadata']['uid']}"

        async def note_refusals(lines):
            async for line in lines:
                refusals.append(line.decode())

        def has_replacement():
            return bool(revision.pods - {job.pod_name})

        def lacks_room():
            return any(pod.unschedulable for pod in alone.pods.group(revision.deployment))

        await service.load(2)
        try:
            async with running_kubectl("drain", node, selector) as drain:
                alone.start(note_refusals(drain.stderr))
                await job.runs_until(lambda: has_replacement() or lacks_room())
                if not has_replacement():
                    # As on kind, which has one node. Until there is room, the working pod keeps serving.
                    assert set(await service.answers(10)) == {job.pod_name}
                    await kubectl("uncordon", node)
                    await job.runs_until(has_replacement)
                await job.runs_until(lambda: any("metric-above: activity is above 0" in each for each in refusals))
                await job.outlasts_the_grace_period()
                assert job.pod_name not in await service.answers(10)
                assert drain.returncode is None, refusals

                await job.finish()
                assert await asyncio.wait_for(drain.wait(), 120) == 0, refusals
        finally:
            await kubectl("uncordon", node)
        await until(lambda: job.pod is None)
        await service.answers(10)
