"""Gives pods the memory that the leading activator asks for, within the operator's ceiling."""

from dataclasses import replace

from autoscaler.controller.cluster import Cluster, Deployment
from autoscaler.controller.link.activators import Activators
from autoscaler.controller.revisions.revision import Revision
from autoscaler.controller.telling.events import Events, about
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.quantities import format_memory
from autoscaler.kube.resources import PODS, Json
from decider.plugins.answers import one_line

# How long a pod that could not be resized is passed over.
STUCK_S = 30.0


class Resizer:
    def __init__(self, api: Api, cluster: Cluster, activators: Activators, events: Events) -> None:
        self._api, self._cluster, self._activators, self._events = api, cluster, activators, events

    async def resize(self, revision: Revision, deployment: Deployment, now: float) -> None:
        sizing = revision.settings.policy.size
        revision.stuck = {uid: why for uid, why in revision.stuck.items() if why[1] > now and uid in revision.members}
        if not sizing or not sizing.memory:
            revision.sizing = sizing
            return
        growth = replace(sizing.memory, least=deployment.memory)
        asked = {uid: size for demand in self._activators.demands(revision.key) for uid, size in demand.memory.items()}
        for uid, member in revision.members.items():
            memory = member.pod.memory
            if memory.pending and memory.wanted != memory.actual:
                # Taken back, or the scheduler would go on reserving it.
                self._give_up(revision, member.pod, memory.wanted, memory.pending, now)
                await self._patch(revision, member.pod, memory.actual, now)
            elif uid in asked and uid not in revision.stuck:
                size = max(min(asked[uid], growth.ceiling), growth.least)
                if size != memory.wanted and await self._patch(revision, member.pod, size, now):
                    message = f"{member.pod.key.name} from {format_memory(memory.wanted)} to {format_memory(size)}"
                    self._events.note(about(revision.autoscaler), "Resized", message)
        revision.sizing = replace(
            sizing, memory=growth, stuck={uid: why for uid, (why, _) in sorted(revision.stuck.items())}
        )

    async def _patch(self, revision: Revision, pod: PodRecord, size: float, now: float) -> bool:
        memory = pod.memory
        if not memory.wanted or memory.restarts:
            cause = (
                "its resizePolicy would restart it"
                if memory.restarts
                else "its container states no memory, and adding some would change its QoS class"
            )
            self._give_up(revision, pod, size, f"Unsupported: {cause}", now)
            return False
        # Request and limit move together. So they stay equal, or stay apart, and the QoS class stays as it is.
        resources: Json = {
            kind: {"memory": str(int(amount + size - memory.wanted))}
            for kind, amount in (("requests", memory.request), ("limits", memory.limit))
            if amount
        }
        change = {
            "metadata": {"resourceVersion": pod.version},
            "spec": {"containers": [{"name": memory.container, "resources": resources}]},
        }
        try:
            self._cluster.pods.accept(await self._api.patch(PODS.path(*pod.key, "resize"), change, strategic=True))
        except ApiError as error:
            if error.status not in (400, 403, 404, 405, 422):
                raise
            self._give_up(
                revision, pod, size, f"Unsupported: the API server answered {str(error).partition(': ')[2]}", now
            )
            return False
        return True

    def _give_up(self, revision: Revision, pod: PodRecord, size: float, cause: str, now: float) -> None:
        if pod.uid not in revision.stuck:
            revision.stuck[pod.uid] = one_line(cause), now + STUCK_S
            self._events.warn(
                about(revision.autoscaler),
                "ResizeFailed",
                f"{pod.key.name} cannot go to {format_memory(size)}. {one_line(cause)}",
            )
