"""An upgrade of Knative rolls every revision. A change to the queue-proxy's settings does the same."""

from autoscaler.controller.inputs.webhook_check import REPLICA_SET_ACCOUNT
from autoscaler.kube import resources
from tests.e2e.service import KNATIVE_SERVICES, condition_of, until
from tests.e2e.together import in_session
from tests.integration.rig import throughout
from tests.integration.test_holds import GUARDED

pytestmark = in_session
CONFIG_DEPLOYMENT = resources.CONFIG_MAPS.path("knative-serving", "config-deployment")
SETTING = "queue-sidecar-cpu-request"
JOB_S = 45


async def test_a_working_pod_outlives_it_and_the_revision_and_its_route_stay_ready(alone):
    account = await alone.api.find(resources.SERVICE_ACCOUNTS.path(*REPLICA_SET_ACCOUNT))
    assert account, "rollouts are protected only if kube-controller-manager has --use-service-account-credentials"
    settings = {"min-scale": 1, "podtide.dev/policy": GUARDED}
    async with alone.service("upgraded", settings) as service:
        revision, states = service.first, set()

        def note_readiness(*_):
            for manifest, kind in ((revision.find(resources.REVISIONS), "Ready"), (service.manifest, "RoutesReady")):
                states.add(condition_of(manifest, kind))

        await until(lambda: revision.pods)
        for resource in (resources.REVISIONS, KNATIVE_SERVICES):
            alone.caches[resource].listen(note_readiness)
        note_readiness()
        worker = await service.call(background=JOB_S)
        await service.load(2)
        before = (await alone.api.get(CONFIG_DEPLOYMENT)).get("data", {}).get(SETTING)
        try:
            await alone.api.patch(CONFIG_DEPLOYMENT, {"data": {SETTING: "26m" if before != "26m" else "27m"}})
            await until(lambda: any(pod.detached for pod in alone.pods.group(revision.deployment)))
            progress = ("True", "NewReplicaSetAvailable")
            await until(lambda: condition_of(revision.find(resources.DEPLOYMENTS), "Progressing") == progress)
            await until(lambda: revision.condition("ScaleDownAllowed") == ("False", "PodsHeld"))
            await throughout(lambda: worker in revision.pods, 10)
            assert worker not in await service.answers(10)
            await until(lambda: worker not in revision.pods)
            assert states == {("True", None)}
        finally:
            await service.load(0)
            await alone.api.patch(CONFIG_DEPLOYMENT, {"data": {SETTING: before}})
