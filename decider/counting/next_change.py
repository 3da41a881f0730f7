"""What has to happen before a revision's count needs deciding again."""

from decider.value import Value


class NextChange(Value, frozen=True):
    """The count stands until one of these is crossed, or until the pods, requests or answers change.

    The load table compares whole arrays of these bounds, so a bound that is never crossed is infinite.
    """

    at: float
    # The count stands while low < average <= high.
    stable_low: float
    stable_high: float
    panic_low: float
    panic_high: float
    # And while these two stay as they are: whether the stable window holds any report, and a recent one.
    has_data: bool
    reported: bool
    # A second with no load would release the last pod.
    on_idle: bool
    # From this time on, any load means that a recommender has to be asked again.
    on_load_after: float
