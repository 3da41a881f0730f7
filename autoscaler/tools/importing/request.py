"""What the user asks to import, and how much may be."""

from dataclasses import dataclass

from autoscaler.tools.importing.intervals import Intervals
from autoscaler.tools.importing.prometheus import ImportFailure
from autoscaler.tools.traces.trace import MOST_ROWS, MOST_SERVICES


@dataclass(frozen=True, slots=True)
class Request:
    intervals: Intervals
    namespace: str | None = None
    # PromQL label matchers.
    selector: str = ""
    up_query: str | None = None
    # The user's own PromQL, for requests a second and their mean seconds.
    query: str | None = None
    duration_query: str | None = None


def check_size(services: int, intervals: Intervals) -> None:
    if services > MOST_SERVICES or services * intervals.length > MOST_ROWS:
        raise ImportFailure(
            f"That is {services:,} Services or more, of {intervals.length:,} steps each, "
            f"and a trace takes {MOST_ROWS:,} rows and {MOST_SERVICES:,} Services; "
            "import one namespace, a shorter time, or with a longer --step"
        )
