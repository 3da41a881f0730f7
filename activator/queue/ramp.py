"""How much of a backlog each pod gets at once, when the revision has no containerConcurrency."""

FIRST_LIMIT = 50
DOUBLING_S = 0.25
DOUBLING_WHILE_STARTING_S = 2.0


class Ramp:
    """The limit doubles while requests wait, and more slowly while pods are starting, so that those get a share."""

    def __init__(self) -> None:
        self.restart(0.0)

    def restart(self, now: float) -> None:
        self.limit, self._changed_at = FIRST_LIMIT, now

    def raise_if_due(self, now: float, *, pods_starting: bool) -> bool:
        if now - self._changed_at < (DOUBLING_WHILE_STARTING_S if pods_starting else DOUBLING_S):
            return False
        self.limit, self._changed_at = 2 * self.limit, now
        return True
