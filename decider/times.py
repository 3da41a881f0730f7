"""Times that may be absent."""


def earliest(first: float | None, second: float | None) -> float | None:
    """The earlier of two deadlines, where None is no deadline."""
    return first if second is None or (first is not None and first < second) else second
