"""Whether a user's Service leads to one Deployment's pods and to nothing else. Each check raises UnfitError."""

from autoscaler.kube.client import Api
from autoscaler.kube.endpoint_slices import SERVICE_NAME_LABEL, EndpointSlice, parse_endpoint_slice
from autoscaler.kube.pods import parse_pod
from autoscaler.kube.resources import DEPLOYMENTS, ENDPOINT_SLICES, PODS, Json, Key
from autoscaler.kube.service_ports import UnfitError
from autoscaler.kube.taken_services import UserService

PAGE_SIZE = 100


async def all_slices(api: Api, service: Key) -> list[EndpointSlice]:
    """With those that lack podtide's label, and so are in no cache."""
    selector = {"labelSelector": f"{SERVICE_NAME_LABEL}={service.name}"}
    page = await api.list_page(ENDPOINT_SLICES.path(service.namespace), selector)
    return [parse_endpoint_slice(each) for each in page.items]


async def check_pods(api: Api, service: UserService, deployment: Key) -> None:
    if not service.selector:
        if any(each.ips and not each.is_ours for each in await all_slices(api, service.key)):
            remedy = f"give it a selector for the pods of Deployment {deployment.name}, or name another"
            raise UnfitError("OtherPods", f"has no selector, and addresses that podtide did not write; {remedy}")
        return
    selector = ",".join(f"{name}={value}" for name, value in sorted(service.selector.items()))
    named = {"fieldSelector": f"metadata.name={deployment.name}"}
    for found in (await api.list_page(DEPLOYMENTS.path(deployment.namespace), named)).items:
        if not service.selector.items() <= found["spec"]["template"].get("metadata", {}).get("labels", {}).items():
            problem = f"selects {selector}, which the pods of Deployment {deployment.name} do not match"
            raise UnfitError("OtherPods", f"{problem}; correct its selector, or name another")
    params = {"labelSelector": selector, "limit": str(PAGE_SIZE)}
    while True:
        page = await api.list_page(PODS.path(deployment.namespace), params)
        if other := next((pod["metadata"]["name"] for pod in page.items if _is_other(pod, deployment)), None):
            problem = f"also selects pod {other}, which is not of Deployment {deployment.name}"
            raise UnfitError("OtherPods", f"{problem} and would get no more requests; narrow its selector")
        if not page.metadata.get("continue"):
            return
        params["continue"] = page.metadata["continue"]


def _is_other(manifest: Json, deployment: Key) -> bool:
    if "deletionTimestamp" in manifest["metadata"] or manifest.get("status", {}).get("phase") in (
        "Succeeded",
        "Failed",
    ):
        return False
    pod = parse_pod(manifest)
    return pod is None or pod.deployment != deployment
