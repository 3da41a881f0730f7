"""The controller's counters. No label takes a value that a user chooses."""

from prometheus_client import Counter, Histogram

LINK_DROPPED = Counter("podtide_link_dropped", "What came over the link and was not used.", ["what"])

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
SCHEDULE_TIME = Histogram(
    "podtide_pod_schedule_seconds", "From a pod's creation until it has a node.", buckets=_SECONDS
)
START_TIME = Histogram("podtide_pod_start_seconds", "From a pod's creation until it is ready.", buckets=_SECONDS)
