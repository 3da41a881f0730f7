"""The rule that set a revision's count."""

from decider.value import Value


class Cause(Value, frozen=True):
    """`name` and `text` contain no changing numbers, because each change is a write to the status."""

    # A recommender's name, or the bound or timer in force.
    name: str
    text: str
    # When the rule stops applying, if it is a timer.
    until: float | None = None
