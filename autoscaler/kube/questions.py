"""How a user asks a revision's controller: by an annotation, which it answers under that key in the status."""

from typing import NamedTuple

VERSION = 1
ASK_LOAD_KEY = "podtide.dev/ask-load"
QUESTION_KEYS = (ASK_LOAD_KEY,)


class Minute(NamedTuple):
    # Unix seconds.
    start: int
    requests: int
    mean_duration_s: float | None
