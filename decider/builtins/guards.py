"""Guards: which pods must stay."""

from podtide import Fleet, guard


@guard
def metric_above(
    fleet: Fleet, *, metric: str, threshold: float = 0, labels: dict[str, str] | None = None
) -> dict[str, str]:
    """Hold a pod while its metric is above the threshold, or cannot be read."""
    holds = {}
    for pod in fleet.pods:
        value = pod.metric(metric, labels)
        if value is None:
            holds[pod.name] = f"{metric} cannot be read"
        elif value > threshold:
            holds[pod.name] = f"{metric} is above {threshold:g}"
    return holds
