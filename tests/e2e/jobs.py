"""Background work that only a guard can see, and that lasts until the test ends it."""

from contextlib import asynccontextmanager

from autoscaler.kube import resources
from autoscaler.kube.resources import Key
from tests.e2e.kubectl import kubectl
from tests.e2e.service import until
from tests.integration.rig import throughout
from tests.integration.test_holds import GUARDED

# Knative makes a revision's request time-out its pods' termination grace period.
GRACE_S = 10


@asynccontextmanager
async def guarded_service(knative, name):
    """With one pod, which is ready."""
    settings = {"min-scale": 1, "podtide.dev/policy": GUARDED}
    async with knative.service(name, settings, timeout_s=GRACE_S) as service:
        await until(lambda: service.first.pods)
        template = service.first.find(resources.DEPLOYMENTS)["spec"]["template"]
        assert template["spec"]["terminationGracePeriodSeconds"] == GRACE_S
        yield service


class Job:
    def __init__(self, knative, pod_name):
        self.knative, self.pod_name, self.key = knative, pod_name, Key(knative.namespace, pod_name)

    @classmethod
    async def start(cls, service):
        pod_name = await service.call(background=3600)
        assert pod_name, service.failures
        return cls(service.knative, pod_name)

    @property
    def pod(self):
        """None once the kubelet has stopped it and it has left the API."""
        return self.knative.pods.get(self.key)

    def _check_pod(self):
        assert self.pod, f"{self.pod_name} was removed while it worked"
        assert self.pod.active, f"{self.pod_name} was told to stop while it worked"
        return True

    async def runs_until(self, condition):
        return await until(lambda: self._check_pod() and condition())

    async def outlasts_the_grace_period(self):
        await throughout(self._check_pod, 2 * GRACE_S)
        # The job is in the app's memory, so a restart of the container would show here.
        assert "activity 100" in await self._ask("metrics")

    async def finish(self):
        self._check_pod()
        await self._ask("?background=0")

    async def _ask(self, path):
        """Through the API server, since the ingress no longer leads to a pod that is cordoned."""
        proxy = resources.PODS.path(self.key.namespace, f"{self.pod_name}:{self.pod.app_port}", "proxy")
        return await kubectl("get", "--raw", f"{proxy}/{path}")
