"""The release of Kubernetes or Knative that each feature needs, for the condition that says when it is too old."""

from collections.abc import Iterator

from autoscaler.controller.conditions import Problem
from autoscaler.controller.inputs.releases import Release, Releases
from autoscaler.controller.revisions.revision import Revision
from autoscaler.kube.podautoscalers import PAUSED_KEY
from autoscaler.policy.settings.keys import Values

# The release, the feature, and what to do short of upgrading.
Need = tuple[Release, str, str]


def too_old(revision: Revision, releases: Releases, config: Values) -> Problem | None:
    products = (
        ("Kubernetes", releases.kubernetes, _kubernetes_needs(revision, config)),
        ("Knative", releases.knative, _knative_needs(revision)),
    )
    for product, present, needs in products:
        for needed, feature, otherwise in needs:
            if present and present < needed:
                message = (
                    f"{feature} needs {product} {needed[0]}.{needed[1]} or later, "
                    f"and this cluster has {present[0]}.{present[1]}. Upgrade it, or {otherwise}."
                )
                return Problem(f"{product}TooOld", message)
    return None


def _kubernetes_needs(revision: Revision, config: Values) -> Iterator[Need]:
    if (size := revision.settings.policy.size) and size.memory:
        yield (1, 33), "Resizing pods in place", "remove size.memory from the policy"
        if any(pod.record.memory.limit for pod in revision.pods.by_uid.values()):
            yield (1, 34), "Lowering a resized pod's memory limit again", "give the container only a memory request"
    if revision.settings.policy.standby:
        yield (1, 33), "Giving a standby pod's CPU back", "keep standby only for its quick wake-up and its calls"
    if revision.settings.protects_pods and config["webhook"]:
        yield (1, 30), "Keeping working pods through evictions and rollouts", "turn the webhook off"


def _knative_needs(revision: Revision) -> Iterator[Need]:
    if revision.autoscaler.from_knative and revision.settings.paused:
        yield (1, 21), "Resuming by editing the Revision", f"set {PAUSED_KEY} on its PodAutoscaler instead"
