"""A user's own Service, with what Kubernetes' controllers do for it, and a watch on whether it could lose a request."""

import asyncio

from autoscaler.kube.endpoint_slices import MANAGED_BY_LABEL, PODTIDE, SELECTOR_CONTROLLER, SERVICE_NAME_LABEL
from autoscaler.kube.podautoscalers import parse_pod_autoscaler
from tests.controller.rig import SYSTEM, until
from tests.controller.surroundings import deploy
from tests.in_memory.ports import open_ports

SERVICE = "podtide.dev/service"
HTTP = {"name": "web", "port": 80, "targetPort": 8080}
METRICS = {"name": "metrics", "port": 9090, "targetPort": 9090}
TIMEOUT_S = 20
LAG_S = 0.2
START_S = 3


def app_with_service(rig, pods=2, name="web", settings=None, **spec):
    """An idle app that may go to zero, whose PodAutoscaler names the Service."""
    app = deploy(rig, pods, settings={"min-scale": 0, SERVICE: name, "podtide.dev/timeout": f"{TIMEOUT_S}s"})
    app.annotate(settings or {})
    add_pod = app.add_pod

    def add_slow_pod():
        def become_ready():
            if app.exists(pod):
                app.edit("pods", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, pod)

        pod = add_pod({"metadata": {"labels": {"app": "app"}}, "status": {"conditions": []}})
        asyncio.get_running_loop().call_later(START_S, become_ready)

    for pod in app.pods:
        app.edit("pods", {"metadata": {"labels": {"app": "app"}}}, pod)
    app.add_pod = add_slow_pod
    return app, UserService(app, name, **spec)


class UserService:
    def __init__(self, app, name, **spec):
        self.app, self.store, self.name = app, app.store, name
        self.spec = {"selector": {"app": "app"}, "clusterIP": "192.0.2.250", "ports": [HTTP]} | spec
        # The times at which a request would have found no address, or a dead one.
        self.outages, self.kubernetes_runs = [], True
        self.apply_anew()
        self.sync()
        for plural in ("services", "pods", "endpointslices", "endpoints"):
            self.store.listen(plural, lambda *_: asyncio.get_running_loop().call_later(LAG_S, self.sync))

    def apply_anew(self):
        """As `kubectl create` or `kubectl replace` does."""
        metadata = {"name": self.name, "namespace": "default", "labels": {"team": "shop"}}
        self.store.put("services", {"metadata": metadata, "spec": self.spec})

    def edit(self, **spec):
        self.app.edit("services", {"spec": spec}, self.name)

    def delete(self):
        """With the garbage collector's part."""
        self.store.remove("services", "default", self.name)
        self.store.remove("endpoints", "default", self.name)
        for each in self.slices():
            self.store.remove("endpointslices", "default", each["metadata"]["name"])

    def watch_for_outages(self):
        def check(*_):
            addresses = self.addresses()
            if not addresses or not all(self._answers(*each) for each in addresses):
                self.outages.append((self.store.now(), addresses))

        for plural in ("pods", "endpointslices", "podautoscalers", "leases"):
            self.store.listen(plural, check)

    @property
    def manifest(self):
        return self.app.manifest("services", self.name)

    @property
    def selector(self):
        return self.manifest["spec"].get("selector")

    @property
    def managers(self):
        return {each["metadata"]["labels"][MANAGED_BY_LABEL] for each in self.slices()}

    @property
    def is_as_written(self):
        meta = self.manifest["metadata"]
        extras = meta["labels"].keys() - {"team"} or meta.get("annotations") or meta.get("ownerReferences")
        return self.manifest["spec"] == self.spec and not extras and self.managers == {SELECTOR_CONTROLLER}

    async def taken(self, timeout_s=40):
        await until(lambda: not self.selector and self.managers == {PODTIDE}, timeout_s)
        await until(lambda: self.app.status.get("serviceName") and not self.app.condition("ServiceTakenOver"))

    def slices(self):
        return [s for s in self.store.all("endpointslices") if s["metadata"]["labels"][SERVICE_NAME_LABEL] == self.name]

    def addresses(self, port=None):
        """As (pod, port), as kube-proxy would find them for the Service's port of this name, or for its first."""
        port = port or self.spec["ports"][0].get("name", "")
        return {
            (endpoint["targetRef"]["name"], listed["port"])
            for each in self.slices()
            for listed in each["ports"]
            for endpoint in each["endpoints"]
            if listed["name"] == port and endpoint["conditions"]["ready"] and "targetRef" in endpoint
        }

    def sync(self):
        """Like Kubernetes, it does nothing for a Service with no selector."""
        if not (self.kubernetes_runs and self.manifest and self.selector):
            return
        labels = self.manifest["metadata"]["labels"]
        pods = [pod for pod in self.store.all("pods") if self.selector.items() <= pod["metadata"]["labels"].items()]
        endpoints = [
            {
                "addresses": [pod["status"]["podIP"]],
                "targetRef": {"name": pod["metadata"]["name"]},
                "conditions": {"ready": bool(pod["status"]["conditions"])},
            }
            for pod in pods
        ]
        ports = [{"name": port.get("name", ""), "port": 8080} for port in self.manifest["spec"]["ports"]]
        own = {SERVICE_NAME_LABEL: self.name, MANAGED_BY_LABEL: SELECTOR_CONTROLLER}
        content = {"addressType": "IPv4", "ports": ports, "endpoints": endpoints}
        self._put("endpointslices", f"{self.name}-x7k2p", labels | own, content)
        ready = [{"ip": e["addresses"][0], "targetRef": e["targetRef"]} for e in endpoints if e["conditions"]["ready"]]
        self._put("endpoints", self.name, labels, {"subsets": [{"addresses": ready, "ports": ports}] if ready else []})

    def _put(self, plural, name, labels, content):
        found = self.app.manifest(plural, name)
        if not (found and found["metadata"]["labels"] == labels and content.items() <= found.items()):
            self.store.put(plural, {"metadata": {"name": name, "namespace": "default", "labels": labels}, **content})

    def _answers(self, pod, port):
        if not self.store.find("pods", SYSTEM, pod):
            return self.app.exists(pod)
        autoscaler = self.app.manifest("podautoscalers")
        is_served = autoscaler and parse_pod_autoscaler(autoscaler).is_ours
        return is_served and open_ports(self.store.all("leases")).get(port) == self.app.key


def delete(app):
    app.store.delete("podautoscalers", *app.key)


def names(addresses):
    return sorted(name for name, _ in addresses)


def finalizers(app):
    return app.manifest("podautoscalers").get("metadata", {}).get("finalizers")


async def taken_over(rig, pods=2, *args, **spec):
    app, service = app_with_service(rig, pods, *args, **spec)
    await rig.start()
    await service.taken()
    service.watch_for_outages()
    return app, service
