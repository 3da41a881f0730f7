"""Open requests keep a revision's pods after its last route has gone, until `max-hold` ends the wait."""

from decider.value import Value

# Just after adoption, nothing is known of a revision's requests yet.
FIRST_REPORTS_S = 2.5


class Unrouted(Value, frozen=True):
    requests_open_since: float
    max_hold_reached: bool = False


def next_unrouted(
    before: Unrouted | None, *, max_hold_s: float | None, waiting: int, running: float, adopted_at: float, now: float
) -> Unrouted | None:
    """For a revision that no route leads to. None if no request is open, or one waits and so shows a route."""
    if waiting or not (running or (before and (before.max_hold_reached or now - adopted_at < FIRST_REPORTS_S))):
        return None
    since = before.requests_open_since if before else now
    return Unrouted(since, max_hold_reached=max_hold_s is not None and now >= since + max_hold_s)
