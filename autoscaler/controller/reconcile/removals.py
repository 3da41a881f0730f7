"""The writes for removals that someone else has asked for: each pod's status, and the deletion of detached pods."""

import asyncio
from collections.abc import Collection, Iterable, Mapping

from autoscaler.controller.cluster import Cluster
from autoscaler.controller.events import Events, Reference
from autoscaler.kube.client import Api
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.removals import REFRESH_REQUEST_S, Clearance, Requested, Status, read_note
from autoscaler.kube.resources import PODS, Key
from autoscaler.runtime import clock
from decider.plugins.answers import one_line
from decider.removal.requested import RemovalStatus


class RemovalWrites:
    def __init__(self, api: Api, cluster: Cluster, events: Events) -> None:
        self._api, self._cluster, self._events = api, cluster, events

    async def carry_out(
        self, key: Key, pods: Iterable[PodRecord], statuses: Mapping[str, RemovalStatus] | None, delete: Collection[str]
    ) -> None:
        """`statuses` is None if the pods are no longer podtide's. A failure is raised after the other writes."""
        writes = (self._delete(key, pod) if pod.uid in delete else self._annotate(key, pod, statuses) for pod in pods)
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if outcome:
                raise outcome

    async def _annotate(self, key: Key, pod: PodRecord, statuses: Mapping[str, RemovalStatus] | None) -> None:
        if change := _change(key, pod, statuses):
            metadata = {"resourceVersion": pod.version, "annotations": change}
            self._cluster.pods.accept(await self._api.patch(PODS.path(*pod.key), {"metadata": metadata}))

    async def _delete(self, key: Key, pod: PodRecord) -> None:
        # If it lands late, the app may have restarted and taken work.
        await self._api.delete(PODS.path(*pod.key), {"preconditions": {"uid": pod.uid, "resourceVersion": pod.version}})
        message = f"Detached from its ReplicaSet, drained, and deleted by PodAutoscaler {key.name}"
        self._events.note(Reference("v1", "Pod", pod.key, pod.uid), "DetachedPodDeleted", message)


def _change(key: Key, pod: PodRecord, statuses: Mapping[str, RemovalStatus] | None) -> dict[str, str | None]:
    request, now = read_note(Requested, pod.annotations), clock.wall()
    if statuses is None or pod.uid not in statuses:
        keeps_request = statuses is not None and request and request.is_remembered(now)
        keys = (Status.KEY,) if keeps_request else (Status.KEY, Requested.KEY)
        return {name: None for name in keys if name in pod.annotations}
    status = statuses[pod.uid]
    text = Status(
        one_line(status.reason),
        status.cordoned,
        Clearance(round(status.cleared_until + clock.skew_s(), 3), pod.app_instance) if status.cleared_until else None,
        int(now // REFRESH_REQUEST_S) if request and request.by == "recreate" else None,
        autoscaler=key.name,
    ).text()
    return {} if pod.annotations.get(Status.KEY) == text else {Status.KEY: text}
