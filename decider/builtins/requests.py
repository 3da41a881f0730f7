"""Recommenders that follow requests."""

from podtide import Fleet, Recommendation, recommender


@recommender
def window(fleet: Fleet) -> Recommendation:
    """Knative's stable and panic windows."""
    load = fleet.load
    mode, average = ("panic", load.panic) if load.panicking else ("stable", load.stable)
    return Recommendation(load.window_pods, f"{mode} load {average:.3g} against {load.target:g} a pod")


@recommender
def backlog(fleet: Fleet) -> Recommendation:
    """Room for every request at once, as soon as any waits in the activator; kept for a stable window."""
    load = fleet.load
    return Recommendation(load.backlog_pods, f"room for the longest recent queue at {load.slots:g} requests a pod")
