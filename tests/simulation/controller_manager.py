"""Kubernetes' Deployment and ReplicaSet controllers for one revision, each acting on its own cache."""

import asyncio
import itertools

from autoscaler.kube.client import ApiError
from autoscaler.kube.resources import PODS
from tests.in_memory.api_server import Call
from tests.in_memory.store import Selector, merged
from tests.simulation.loop import Channel
from tests.simulation.pods import (
    annotations_of,
    cost_of,
    is_active,
    is_detached,
    is_ready,
    key_of,
    name_of,
    takes_room,
    version_of,
)
from tests.simulation.rollout import ReplicaSetSizes

REPLICA_SET = "system:serviceaccount:kube-system:replicaset-controller"
GARBAGE_COLLECTOR = "system:serviceaccount:kube-system:generic-garbage-collector"
# podtide waits a second for the ReplicaSet controller's cache, so the model keeps that cache within a second.
LONGEST_LAG_S = 0.9
# After a refusal. A change to a pod makes it try again at once.
RETRY_S = 10
LONGEST_BACK_OFF_S = 64
HASH_LABEL = "pod-template-hash"


class ControllerManager:
    def __init__(self, run, api, kubelet, revision, quota):
        self._run, self._loop, self._api, self._kubelet, self._revision = run, run.loop, api, kubelet, revision
        self._replica_sets, self._numbers = ReplicaSetSizes(revision.setting.rolling_update), itertools.count(1)
        # The cache. It has the pods of the ReplicaSets, those that are terminating included.
        self._deployment, self._pods = None, {}
        # By version, while its pods are refused: its size, when it tries again, and its back-off.
        self._quota, self._backing_off, self._templates = quota, {}, {}
        # Creations and deletions that the cache does not show yet; the ReplicaSet waits for them.
        self._expected, self._refused_deletions = set(), set()
        self._stalled_until = self._retry_at = 0.0
        self._is_due = self._is_deleting = self._is_due_after_deleting = False
        namespace, name = revision.key
        for selector, longest_s, receive in (
            (Selector("deployments", namespace, fields=name), 0.1, self._deployment_changed),
            (Selector("pods", namespace, f"app={name}"), LONGEST_LAG_S, self._pod_changed),
        ):
            api.watch(
                selector,
                0,
                Channel(run.loop, run.faults.delay("replica set cache lags", 0.01, longest_s), receive).send,
            )

    def collect_garbage(self):
        """The Deployment has been deleted, and takes its ReplicaSets and pods with it."""
        self._deployment, self._replica_sets = None, ReplicaSetSizes(self._revision.setting.rolling_update)
        for pod in self._revision.pods():
            self._loop.spawn(self._delete(pod, GARBAGE_COLLECTOR))

    def stall(self, seconds):
        self._stalled_until = self._loop.now + seconds

    def _deployment_changed(self, event):
        before, self._deployment = self._deployment, None if event["type"] == "DELETED" else event["object"]
        if self._deployment:
            template = self._deployment["spec"]["template"]
            self._add_replica_set(template)
            if before and annotations_of(before) != annotations_of(self._deployment):
                # They are copied to the newest ReplicaSet, which then tries again.
                self._try_again(version_of(template))
        self._queue()

    def _add_replica_set(self, template):
        if (version := version_of(template)) not in self._templates:
            hashed = self._templates[version] = merged(template, {"metadata": {"labels": {HASH_LABEL: f"v{version}"}}})
            namespace, name = self._revision.key
            metadata = {"namespace": namespace, "name": f"{name}-v{version}"}
            self._api.put("replicasets", {"metadata": metadata, "spec": {"template": hashed}})

    def _try_again(self, version):
        if version in self._backing_off:
            self._backing_off[version][1] = 0

    def _pod_changed(self, event):
        pod = event["object"]
        if name_of(pod) in self._pods:
            self._try_again(version_of(pod))
        is_owned = event["type"] != "DELETED" and not is_detached(pod)
        self._expected.discard((name_of(pod), is_owned and is_active(pod)))
        if is_owned:
            self._pods[name_of(pod)] = pod
        else:
            self._pods.pop(name_of(pod), None)
        self._queue()

    def _queue(self):
        if self._is_deleting:
            self._is_due_after_deleting = True
        elif not self._is_due:
            self._is_due = True
            self._loop.after(max(0.005, self._stalled_until - self._loop.now), self._sync)

    def _retry(self):
        if self._retry_at <= self._loop.now:
            self._retry_at = self._loop.now + RETRY_S
            self._loop.after(RETRY_S, self._queue)

    def _sync(self):
        self._is_due, deployment = False, self._deployment
        if deployment is None:
            return
        version, active, is_refused = version_of(deployment["spec"]["template"]), {}, False
        for pod in filter(is_active, self._pods.values()):
            active.setdefault(version_of(pod), []).append(pod)
        if not self._expected:
            before, has_old_pods = (
                dict(self._replica_sets.sizes),
                any(version_of(p) != version and takes_room(p) for p in self._pods.values()),
            )
            sizes = self._replica_sets.follow(
                deployment["spec"]["replicas"], version, active, has_old_pods=has_old_pods
            )
            if sizes != before and len(before | sizes) > 1:
                self._run.tell("ReplicaSets:", dict(sizes))
                self._queue()
            is_refused = self._resize(sizes, active)
        pods = [pod for each in active.values() for pod in each]
        is_denied = self._loop.now < self._revision.refused_until.get(version, 0)
        message = "violates PodSecurity" if is_denied else "exceeded quota"
        refusal = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message}
        status = {
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": len(pods),
            "readyReplicas": sum(map(is_ready, pods)),
            "updatedReplicas": len(active.get(version, ())),
            "conditions": [refusal] * is_refused,
        }
        if deployment is self._revision.deployment and status != deployment.get("status"):
            self._revision.edit_deployment({"status": status})

    def _resize(self, sizes, active):
        """Returns whether a new pod was refused."""
        is_refused, surplus = False, []
        for version in sizes | active:
            size, pods = sizes.get(version, 0), active.get(version, ())
            if not self._create_all(version, size, size - len(pods)):
                is_refused = True
            surplus += sorted(pods, key=self._deletion_order)[: max(len(pods) - size, 0)]
        if surplus:
            self._is_deleting = True
            self._loop.spawn(self._delete_all(surplus))
        return is_refused

    def _deletion_order(self, pod):
        # Kubernetes goes on to nodes, restarts and ages. The model takes the worst pod that those could lead to.
        # They are stable, so a ReplicaSet that was refused asks for the same pod again.
        app = self._kubelet.apps.get(name_of(pod))
        is_idle = not (app and (app.requests or app.job_ends_at > self._loop.now))
        rank = "nodeName" in pod["spec"], pod["status"]["phase"] == "Running", is_ready(pod)
        return *rank, cost_of(pod), name_of(pod) not in self._refused_deletions, is_idle

    def _create_all(self, version, size, missing):
        """Returns False if a pod is refused. Nothing tells a ReplicaSet when its quota has room again."""
        now, namespace = self._loop.now, self._revision.key.namespace
        earlier_size, retry_at, back_off_s = self._backing_off.pop(version, (size, 0, 0.5))
        if missing > 0 and size == earlier_size and now < retry_at:
            self._backing_off[version] = [size, retry_at, back_off_s]
            return False
        for _ in range(missing):
            used = sum(takes_room(pod) for pod in self._api.all("pods") if key_of(pod)[0] == namespace)
            if used >= self._quota or now < self._revision.refused_until.get(version, 0):
                back_off_s = min(2 * back_off_s, LONGEST_BACK_OFF_S)
                self._backing_off[version] = [size, now + back_off_s, back_off_s]
                self._loop.after(back_off_s, self._queue)
                return False
            self._create(version)
        return True

    def _create(self, version):
        (namespace, owner), template = self._revision.key, self._templates[version]
        name = f"{owner}-{next(self._numbers)}"
        metadata = {
            "name": name,
            "namespace": namespace,
            "labels": template["metadata"]["labels"],
            "ownerReferences": [{"kind": "ReplicaSet", "name": f"{owner}-v{version}", "controller": True}],
        }
        self._run.tell(name, "is created, of version", version)
        self._expected.add((name, True))
        pod = self._api.put("pods", {"metadata": metadata, "spec": template["spec"], "status": {"phase": "Pending"}})
        self._kubelet.admit(pod, self._revision)

    async def _delete_all(self, pods):
        await asyncio.gather(*(self._delete(pod, REPLICA_SET) for pod in pods))
        self._is_deleting = False
        if self._is_due_after_deleting:
            self._is_due_after_deleting = False
            self._queue()

    async def _delete(self, pod, user):
        self._expected.add(expectation := (name_of(pod), False))
        try:
            await self._api.handle(Call.of("DELETE", PODS.path(*key_of(pod)), user=user))
        except ApiError as error:
            self._expected.discard(expectation)
            if error.status != 404:
                self._refused_deletions.add(name_of(pod))
                self._retry()
        if not is_active(self._pods.get(name_of(pod), pod)) or name_of(pod) not in self._pods:
            self._expected.discard(expectation)
