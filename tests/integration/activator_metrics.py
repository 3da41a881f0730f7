"""Reads the metrics of podtide's pods in the sandbox."""

from base64 import b64decode

from prometheus_client.parser import text_string_to_metric_families

from autoscaler.kube.resources import SECRETS
from autoscaler.runtime.metrics_page import TOKEN_KEY, TOKEN_SECRET
from autoscaler.wire.ports import ADMIN_PORT


async def secret_value(rig, name=TOKEN_SECRET, key=TOKEN_KEY):
    return b64decode((await rig.api.get(SECRETS.path("podtide-system", name)))["data"][key]).decode()


async def page_of(rig, pod, *, with_token=True):
    headers = {"Authorization": f"Bearer {await secret_value(rig)}"} if with_token else {}
    url = f"http://127.0.0.1:{rig.sandbox.forward(pod.ip, ADMIN_PORT)}/metrics"
    async with rig.web.get(url, headers=headers, raise_for_status=True) as reply:
        return await reply.text()


async def sum_by_activator(rig, name, **labels):
    sums = {}
    for pod in rig.podtide("activator"):
        families = text_string_to_metric_families(await page_of(rig, pod))
        samples = [each for family in families for each in family.samples]
        sums[pod.key.name] = sum(
            each.value for each in samples if each.name == name and labels.items() <= each.labels.items()
        )
    return sums


async def served_by_each(app):
    """How many of the app's requests each activator has itself sent to a pod, and passed the reply of."""
    labels = {"namespace": app.key.namespace, "revision": app.name, "status_class": "2xx"}
    return await sum_by_activator(app.rig, "podtide_activator_revision_requests_total", **labels)
