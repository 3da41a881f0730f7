"""What a pod requests of each resource, added up as the scheduler and a ResourceQuota do."""

from collections import Counter
from functools import lru_cache
from itertools import islice

from autoscaler.kube.containers import MOST_CONTAINERS
from autoscaler.kube.quantities import stored_quantity
from autoscaler.kube.resources import Json

MOST_RESOURCES = 16
# Amounts are in thousandths, so that they add up exactly.
UNIT = 1000

Requests = tuple[tuple[str, int], ...]
_shared = lru_cache(maxsize=1024)(lambda requests: requests)


def pod_requests(spec: Json, more_cpu: int = 0) -> Requests:
    running, at_start = Counter[str]({"cpu": more_cpu} if more_cpu else {}), Counter[str]()
    for container in (spec.get("initContainers") or ())[:MOST_CONTAINERS]:
        if container.get("restartPolicy") == "Always":
            running.update(_stated(container))
        else:
            at_start |= running + Counter(_stated(container))
    for container in spec["containers"][:MOST_CONTAINERS]:
        if container.get("resources"):
            running.update(_stated(container))
    total = Counter({**(running | at_start), **_stated(spec)})
    total.update(_amounts(spec.get("overhead") or {}))
    shared: Requests = _shared(tuple(sorted(total.items())[:MOST_RESOURCES]))
    return shared


def _stated(holder: Json) -> dict[str, int]:
    """A limit stands in for a missing request, as it will once the pod is created. GPUs often have only a limit."""
    resources = holder.get("resources") or {}
    return _amounts(resources.get("limits") or {}) | _amounts(resources.get("requests") or {})


def _amounts(quantities: Json) -> dict[str, int]:
    listed = islice(quantities.items(), MOST_RESOURCES)
    return {name: round(stored_quantity(str(text)) * UNIT) for name, text in listed}
