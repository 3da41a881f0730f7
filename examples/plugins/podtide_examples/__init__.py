"""One plugin of each kind. The entry point names this module, so podtide finds all four."""

from typing import Annotated

from podtide import Allowed, Doubt, Fleet, Recommendation, guard, reads, recommender, scorer
from podtide_examples.rabbitmq import rabbitmq

__all__ = ["coldest_cache", "open_sessions", "rabbitmq", "spare_pods"]


@guard
@reads(metrics_from="metric")
def open_sessions(fleet: Fleet, *, metric: str = "sessions") -> dict[str, str | Doubt]:
    """Hold a pod until its last session has ended."""
    counts = {pod.name: pod.metric(metric) for pod in fleet.pods}
    return {
        name: "it has sessions" if count else Doubt("it does not say") for name, count in counts.items() if count != 0
    }


@scorer
@reads(metrics_from="metric")
def coldest_cache(fleet: Fleet, *, metric: str = "cache_bytes") -> list[float | None]:
    """Remove the pods with the least in their cache first."""
    return [pod.metric(metric) for pod in fleet.pods]


@recommender
@reads(metrics=())
def spare_pods(
    fleet: Fleet, state: float | None, *, spare: Annotated[int, Allowed(at_least=1)] = 1
) -> tuple[Recommendation | None, float | None]:
    """Keep spare pods for five minutes after a panic."""
    panicked_at = fleet.now if fleet.load.panicking else state
    if panicked_at is None or fleet.now - panicked_at > 300:
        return None, None
    return Recommendation(fleet.load.window_pods + spare, f"{spare} to spare after a panic"), panicked_at
