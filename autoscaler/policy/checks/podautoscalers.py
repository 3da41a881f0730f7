"""Checks what a PodAutoscaler points at."""

from collections.abc import Iterable, Iterator

from autoscaler.kube.podautoscalers import CLASS, CLASS_KEY
from autoscaler.policy.checks.annotations import Reading
from autoscaler.policy.checks.files import Problem
from autoscaler.policy.settings.faults import quote
from autoscaler.policy.yaml_tree import Place

GROUP = "autoscaling.internal.knative.dev"
COMPETITORS = ("HorizontalPodAutoscaler", "ScaledObject")


def target_problems(autoscaler: Place, reading: Reading) -> Iterator[Problem]:
    annotations, target = autoscaler("metadata", "annotations"), autoscaler("spec", "scaleTargetRef")
    chosen, is_whole = annotations(CLASS_KEY), not (reading.partial or reading.branching)
    if chosen.node is None and is_whole:
        yield Problem(annotations.line, f"{CLASS_KEY} is missing; set it to {CLASS!r}")
    if chosen.node and chosen.text != CLASS and reading.knows(chosen):
        return
    if (kind := target("kind")).node and kind.text != "Deployment" and reading.knows(kind):
        remedy = "podtide scales only Deployments, so set 'Deployment'"
        yield Problem(kind.line, f"spec.scaleTargetRef.kind is {quote(kind.text)}; {remedy}")
    if autoscaler("spec").node and is_whole and not target("name").text:
        yield Problem(target.line, "spec.scaleTargetRef.name is missing; set it to the name of a Deployment")
    if (protocol := autoscaler("spec", "protocolType")).text not in ("", "http1", "h2c") and reading.knows(protocol):
        yield Problem(protocol.line, f"spec.protocolType is {quote(protocol.text)}; set 'http1' or 'h2c'")


def competitor_warnings(manifest: Place, autoscalers: Iterable[Place]) -> Iterator[Problem]:
    """For another kind of autoscaler that has the same Deployment as one of these PodAutoscalers."""
    target = manifest("spec", "scaleTargetRef")
    if manifest("kind").text not in COMPETITORS or target("kind").text not in ("", "Deployment"):
        return
    for each in autoscalers:
        if scales(each, manifest, target("name")) and each("metadata", "annotations", CLASS_KEY).text == CLASS:
            name = each("metadata", "name").text
            text = f"it competes with PodAutoscaler {name} for one Deployment's count; keep one"
            yield Problem(target.line, text, is_warning=True)


def scales(autoscaler: Place, other: Place, deployment_name: Place) -> bool:
    """Whether the PodAutoscaler scales the Deployment of that name in the namespace of the `other` object."""
    return (
        share_namespace(autoscaler, other) and autoscaler("spec", "scaleTargetRef", "name").text == deployment_name.text
    )


def share_namespace(*objects: Place) -> bool:
    """An object with no namespace may be applied to any."""
    return len({each("metadata", "namespace").text for each in objects} - {""}) < 2
