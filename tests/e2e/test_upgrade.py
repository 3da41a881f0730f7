"""An upgrade of Knative rolls every revision. A change to the queue-proxy's settings does the same."""

from autoscaler.controller.inputs.webhook_check import REPLICA_SET_ACCOUNT
from autoscaler.kube import resources
from tests.e2e.jobs import Job, guarded_service
from tests.e2e.service import KNATIVE_SERVICES, condition_of, until
from tests.e2e.together import in_session

pytestmark = in_session
CONFIG_DEPLOYMENT = resources.CONFIG_MAPS.path("knative-serving", "config-deployment")
SETTING = "queue-sidecar-cpu-request"


async def test_a_working_pod_outlives_it_and_the_revision_and_its_route_stay_ready(alone):
    account = await alone.api.find(resources.SERVICE_ACCOUNTS.path(*REPLICA_SET_ACCOUNT))
    assert account, "rollouts are protected only if kube-controller-manager has --use-service-account-credentials"
    async with guarded_service(alone, "upgraded") as service:
        revision, states = service.first, set()

        def note_readiness(*_):
            for manifest, kind in ((revision.find(resources.REVISIONS), "Ready"), (service.manifest, "RoutesReady")):
                states.add(condition_of(manifest, kind))

        for resource in (resources.REVISIONS, KNATIVE_SERVICES):
            alone.caches[resource].listen(note_readiness)
        note_readiness()
        job = await Job.start(service)
        await service.load(2)
        before = (await alone.api.get(CONFIG_DEPLOYMENT)).get("data", {}).get(SETTING)
        try:
            await alone.api.patch(CONFIG_DEPLOYMENT, {"data": {SETTING: "26m" if before != "26m" else "27m"}})
            await job.runs_until(lambda: job.pod.detached)
            progress = ("True", "NewReplicaSetAvailable")
            await job.runs_until(lambda: condition_of(revision.find(resources.DEPLOYMENTS), "Progressing") == progress)
            await job.runs_until(lambda: revision.condition("ScaleDownAllowed") == ("False", "PodsHeld"))
            await job.outlasts_the_grace_period()
            assert job.pod_name not in await service.answers(10)
            await job.finish()
            await until(lambda: job.pod is None)
            assert states == {("True", None)}
        finally:
            await service.load(0)
            await alone.api.patch(CONFIG_DEPLOYMENT, {"data": {SETTING: before}})
