"""Which of a revision's requests have run out of time."""

from collections.abc import Collection
from itertools import takewhile

from activator.queue.route import Timeouts
from activator.request import ProxiedRequest


def overdue(
    requests: Collection[ProxiedRequest], timeouts: Timeouts, tunnel_timeout_s: float, now: float
) -> list[ProxiedRequest]:
    """`requests` are in order of arrival, so only the oldest need checking. A follower times its own."""
    if timeouts.idle_s:
        for request in requests:
            if request.wrote:
                request.wrote, request.written_at = False, now
    soonest_s = min(tunnel_timeout_s, *filter(None, timeouts))
    old = takewhile(lambda request: now - request.arrived_at >= soonest_s, requests)
    return [each for each in old if not each.is_remote and _is_overdue(each, timeouts, tunnel_timeout_s, now)]


def _is_overdue(request: ProxiedRequest, timeouts: Timeouts, tunnel_timeout_s: float, now: float) -> bool:
    age_s, unanswered = now - request.arrived_at, not (request.wrote or request.written_at)
    return (
        age_s >= (tunnel_timeout_s if request.is_tunnel else timeouts.total_s)
        or (unanswered and 0 < timeouts.start_s <= age_s)
        or 0 < timeouts.idle_s <= now - max(request.arrived_at, request.written_at)
    )
