"""podtide's public API, for policy plugins. What is named here stays compatible."""

from decider.plugins.kinds import HoldAll, Pin, Recommendation, guard, recommender, scorer
from decider.plugins.snapshot import Fleet, Load, Node, Pod, Sample

__all__ = [
    "Fleet",
    "HoldAll",
    "Load",
    "Node",
    "Pin",
    "Pod",
    "Recommendation",
    "Sample",
    "guard",
    "recommender",
    "scorer",
]
