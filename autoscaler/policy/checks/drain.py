"""Warns of a `drain` that callers could reach, or that podtide would never call."""

from collections.abc import Iterable, Iterator

import yaml

from autoscaler.kube import containers
from autoscaler.kube.podautoscalers import PORT_KEY
from autoscaler.kube.pods import QUEUE_PROXY_H2C_PORT, QUEUE_PROXY_HTTP1_PORT
from autoscaler.kube.resources import Json
from autoscaler.policy.checks.files import TEMPLATED_KINDS, Problem, revision_of
from autoscaler.policy.checks.podautoscalers import scales
from autoscaler.policy.settings.keys import POLICY_KEY, PROFILE_KEY
from autoscaler.policy.settings.resolve import Defaults, Subject, resolve
from autoscaler.policy.yaml_tree import Place

KNATIVE_GROUP = "serving.knative.dev/"


def drain_warnings(place: Place, everything: Iterable[Place], defaults: Defaults) -> Iterator[Problem]:
    """A PodAutoscaler is judged only if its Deployment is among `everything`."""
    kind, is_knative = place("kind").text, place("apiVersion").text.startswith(KNATIVE_GROUP)
    holder = revision_of(place)
    if is_knative and kind in (*TEMPLATED_KINDS, "Revision"):
        templates = [holder]
    elif kind == "PodAutoscaler":
        deployments = (each for each in everything if each("kind").text == "Deployment")
        templates = [each("spec", "template") for each in deployments if scales(place, each, each("metadata", "name"))]
    else:
        return
    annotations = holder("metadata", "annotations").fields()
    fields = {name: field for name, field in annotations if name in (POLICY_KEY, PROFILE_KEY, PORT_KEY)}
    settings = resolve(Subject({name: field.text for name, field in fields.items()}), defaults)
    if (drain := settings.policy.drain) is None:
        return
    line = fields.get(POLICY_KEY, fields.get(PROFILE_KEY, holder)).line
    port, h2c = settings.values.get(PORT_KEY), place("spec", "protocolType").text == "h2c"
    for template in templates:
        if drain.port in _serving_ports(_as_pod(template), port, h2c=h2c, is_knative=is_knative):
            remedy = "have the app listen for drain on a port of its own"
            text = f"drain.port, {drain.port}, is the serving port, so any caller could stop the worker; {remedy}"
            yield Problem(line, text, is_warning=True)
        if yaml.SafeLoader.bool_values.get(template("spec", "hostNetwork").text.lower()):
            remedy = "remove hostNetwork or drain"
            text = f"the pod has hostNetwork, so podtide never calls drain, and holds the pod instead; {remedy}"
            yield Problem(line, text, is_warning=True)


def _serving_ports(pod: Json, override: int | str | None, *, h2c: bool, is_knative: bool) -> set[int]:
    """The app's port for requests, and those of a queue-proxy, which leads to it."""
    ports = containers.app_ports(pod, containers.app_container(pod))
    found = ports.h2c if h2c else ports.http1
    if is_knative or containers.has_queue_proxy(pod["spec"]):
        return {found, QUEUE_PROXY_HTTP1_PORT, QUEUE_PROXY_H2C_PORT}
    return {containers.port_number(override, containers.named_ports(pod)) or found}


def _as_pod(template: Place) -> Json:
    """The parts of a pod template that decide its ports, as the API server would give them."""

    def container(place: Place) -> Json:
        ports = [
            {"name": each("name").text, "containerPort": int(number), "protocol": each("protocol").text or "TCP"}
            for each in place("ports").items()
            if (number := each("containerPort").text).isdecimal() and len(number) < 6
        ]
        return {"name": place("name").text, "restartPolicy": place("restartPolicy").text, "ports": ports}

    annotations = template("metadata", "annotations").texts()
    spec = {
        "containers": [container(each) for each in template("spec", "containers").items()] or [{"name": ""}],
        "initContainers": [container(each) for each in template("spec", "initContainers").items()],
    }
    return {"metadata": {"annotations": annotations}, "spec": spec}
