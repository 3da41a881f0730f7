"""A user's Deployment and Service in the sandbox, which podtide takes over and gives back."""

import asyncio

from autoscaler.kube.endpoint_slices import MANAGED_BY_LABEL, PODTIDE, SELECTOR_CONTROLLER, SERVICE_NAME_LABEL
from autoscaler.kube.podautoscalers import SERVICE_KEY
from autoscaler.kube.resources import DEPLOYMENTS, ENDPOINT_SLICES, ENDPOINTS, POD_AUTOSCALERS, SERVICES
from autoscaler.kube.taken_services import TAKEN_BY_LABEL
from autoscaler.sandbox.demo.manifests import service_for
from tests.integration.rig import POLL_S, App, until

# Only the Service says that the app listens here.
PORT = 3000
TIMEOUT_S = 120


class UsersApp(App):
    @classmethod
    async def deployed(cls, rig, pods, name="app"):
        app = cls(rig, name)
        settings = {SERVICE_KEY: name, "podtide.dev/timeout": "300s"}
        deployment, app.autoscaler = rig.manifests(name, settings, replicas=pods, env={"PORT": str(PORT)})
        (container,) = deployment["spec"]["template"]["spec"]["containers"]
        del container["ports"]
        container["readinessProbe"]["httpGet"]["port"] = PORT
        await rig.api.create(DEPLOYMENTS.path(rig.namespace), deployment)
        app.spec = (await rig.api.create(SERVICES.path(rig.namespace), service_for(name, rig.namespace, PORT)))["spec"]
        await until(lambda: app.managers and len(app.ready) == pods and app.routed == set(app.ready), TIMEOUT_S)
        return app

    async def until_answers(self):
        """The front door's watch may trail the rig's."""
        async with asyncio.timeout(TIMEOUT_S):
            while not await self.call():
                await asyncio.sleep(POLL_S)
        self.failures.clear()

    @property
    def managers(self):
        labels = (each["metadata"]["labels"] for each in self.rig.caches[ENDPOINT_SLICES].all())
        return {each[MANAGED_BY_LABEL] for each in labels if each[SERVICE_NAME_LABEL] == self.name}

    @property
    def in_endpoints(self):
        subsets = (self.manifest(ENDPOINTS) or {}).get("subsets", ())
        return {address["targetRef"]["name"] for each in subsets for address in each.get("addresses", ())}

    async def take_over(self):
        await self.rig.api.create(POD_AUTOSCALERS.path(self.rig.namespace), self.autoscaler)
        await self.until_taken()

    async def until_taken(self):
        def is_taken():
            has_selector = "selector" in self.manifest(SERVICES)["spec"]
            return not has_selector and self.managers == {PODTIDE} and self.in_endpoints == self.routed

        await until(is_taken, TIMEOUT_S)

    async def give_back(self, policy="Background"):
        def is_back():
            service, listed = self.manifest(SERVICES), self.managers == {SELECTOR_CONTROLLER}
            is_marked = TAKEN_BY_LABEL in service["metadata"].get("labels", ()) or self.manifest(POD_AUTOSCALERS)
            return listed and not is_marked and service["spec"] == self.spec and self.in_endpoints == set(self.ready)

        await self.rig.api.delete(POD_AUTOSCALERS.path(*self.key), {"propagationPolicy": policy})
        await until(is_back, TIMEOUT_S)
