"""What the user asks to import, and how much may be."""

from dataclasses import dataclass

from autoscaler.tools.importing.prometheus import ImportFailure
from autoscaler.tools.importing.steps import Steps
from autoscaler.tools.traces.trace import MOST_FUNCTIONS, MOST_ROWS


@dataclass(frozen=True, slots=True)
class Request:
    steps: Steps
    namespace: str | None = None
    # PromQL label matchers.
    selector: str = ""
    up_query: str | None = None
    # The user's own PromQL, for requests a second and their mean seconds.
    query: str | None = None
    duration_query: str | None = None


def check_size(services: int, steps: Steps) -> None:
    if services > MOST_FUNCTIONS or services * steps.length > MOST_ROWS:
        raise ImportFailure(
            f"That is {services:,} Services or more, of {steps.length:,} steps each, and a trace takes {MOST_ROWS:,} "
            f"rows and {MOST_FUNCTIONS:,} Services; import one namespace, a shorter time, or with a longer --step"
        )
