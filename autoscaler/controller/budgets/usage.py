"""How much of a budget a Deployment takes, from the caches."""

from functools import partial

from autoscaler.controller.cluster import Cluster, Deployment
from autoscaler.kube.pod_requests import UNIT, Requests
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.resources import Key
from autoscaler.policy.settings.budgets import PODS
from decider.budget.ledger import Usage


def usage_of(cluster: Cluster, deployment: Deployment, resource: str) -> Usage:
    key, size_of, pods = deployment.key, partial(_size_of, resource), _pods_of(cluster, deployment.key)
    counted = [pod for pod in pods if pod.active and not pod.detached]
    size = size_of(deployment.pod_requests)
    if counted and not deployment.rolling:
        # Admission can add to the template, as a LimitRange or an injected sidecar does.
        size = max(size, size_of(max(counted, key=lambda pod: pod.created_at).all_requests))
    return Usage(
        deployment=key.name,
        replicas=deployment.replicas,
        size=size,
        amount=sum(size_of(pod.all_requests) for pod in pods) + size * max(deployment.replicas - len(counted), 0),
        version=int(deployment.version),
        pods_version=cluster.pods.version,
        complete=deployment.observed and deployment.counted <= len(counted) and cluster.pods.has_all(key),
        falling=len(counted) > deployment.replicas and not deployment.rolling,
    )


def usage_after_leaving(cluster: Cluster, key: Key, resource: str, *, is_deleted: bool) -> Usage:
    """Only the pods that are on their way out still count. Just after a deletion, the caches may not show those."""
    is_gone, pods, versions = not cluster.deployments.get(key), _pods_of(cluster, key), cluster.deployments.version
    going = sum(_size_of(resource, pod.all_requests) for pod in pods if pod.terminating or pod.detached or is_gone)
    complete = not is_deleted or (is_gone and cluster.pods.version > versions)
    # Any raise that is still on its way is no longer this budget's, so there is no later version to wait for.
    return Usage(
        deployment=key.name,
        replicas=0,
        size=0,
        amount=going,
        version=versions + 1,
        pods_version=cluster.pods.version,
        complete=complete,
    )


def _size_of(resource: str, requests: Requests) -> int:
    return UNIT if resource == PODS else dict(requests).get(resource, 0)


def _pods_of(cluster: Cluster, key: Key) -> list[PodRecord]:
    return [pod for pod in cluster.pods.group(key) if pod.phase not in ("Succeeded", "Failed")]
