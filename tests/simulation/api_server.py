"""The in-memory API server in a cluster that has kubelets and disruption budgets."""

from tests.in_memory import api_server
from tests.simulation.pods import is_active, is_ready


class ApiServer(api_server.ApiServer):
    def __init__(self, now, on_pod_deleted):
        super().__init__(now)
        self._on_pod_deleted = on_pod_deleted

    def delete_pod(self, pod, call):
        if not is_active(pod):
            return
        if call.subresource == "eviction" and is_ready(pod):
            self._take_disruption(pod, call)
        self._on_pod_deleted(pod, call.user)

    def _take_disruption(self, pod, call):
        key = call.namespace, pod["metadata"]["labels"]["app"]
        if budget := self.find("poddisruptionbudgets", *key):
            if not (allowed := budget["status"]["disruptionsAllowed"]):
                raise call.error(429, "the disruption budget allows no more")
            self.edit("poddisruptionbudgets", *key, {"status": {"disruptionsAllowed": allowed - 1}})
