"""How a user asks a revision's controller: by an annotation, which it answers under that key in the status."""

from typing import NamedTuple

VERSION = 1
ASK_LOAD_KEY = "podtide.dev/ask-load"
ASK_WHY_KEY = "podtide.dev/ask-why"
QUESTION_KEYS = (ASK_LOAD_KEY, ASK_WHY_KEY)
# In the status with no question asked.
REASON_KEY = "podtide.dev/reason"


class Minute(NamedTuple):
    # Unix seconds.
    start: int
    requests: int
    mean_duration_s: float | None
