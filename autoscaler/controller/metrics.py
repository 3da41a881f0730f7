"""The controller's counters. No label takes a value that a user chooses."""

from prometheus_client import Counter

LINK_DROPPED = Counter("podtide_link_dropped", "What came over the link and was not used.", ["what"])
