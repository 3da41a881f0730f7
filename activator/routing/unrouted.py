"""Briefly holds requests for an unknown PodAutoscaler, because the ingress may learn of a new one before we do."""

from collections.abc import Callable
from itertools import takewhile
from time import monotonic

from activator.limits import Limits
from activator.queue.revision import Revision
from activator.request import INTERNAL_ERROR, ProxiedRequest, QueueLimit, Refusal
from activator.routing.table import Entrance, Target, name_in
from activator.supervision import FailureLog

STARTING = Refusal(503, "the activator has not read the PodAutoscalers yet; try again shortly")
NO_AUTOSCALER = Refusal(404, "this Service has no PodAutoscaler")


class UnroutedQueue:
    key = "unknown revisions"

    def __init__(self, limits: Limits, total: QueueLimit) -> None:
        self._wait_s = limits.unrouted_wait_s
        self._queue_limit = QueueLimit(self.key, limits.unrouted_requests, limits.unrouted_bytes, total)
        self._targets: dict[ProxiedRequest, tuple[Target, Entrance]] = {}
        self._failures = FailureLog()

    def submit(self, request: ProxiedRequest, target: Target, entrance: Entrance) -> None:
        if refusal := self._queue_limit.refusal_for(1, request.size):
            request.refuse(refusal)
            return
        request.owner, request.arrived_at = self, monotonic()
        request.hold(self._queue_limit)
        self._targets[request] = target, entrance

    def remove(self, request: ProxiedRequest, *, served: bool) -> None:
        del self._targets[request]
        request.unhold()

    def reroute(self, find: Callable[[Target, Entrance], Revision | None]) -> None:
        for request, (target, entrance) in list(self._targets.items()):
            try:
                if revision := find(target, entrance):
                    request.leave()
                    revision.submit(request)
            except Exception:
                self._failures.exception(f"queueing a request for {name_in(target)}")
                self._refuse(request, INTERNAL_ERROR)

    def expire(self, now: float, *, synced: bool) -> None:
        for request in list(takewhile(lambda request: now - request.arrived_at >= self._wait_s, self._targets)):
            target, entrance = self._targets[request]
            # The same words whether or not there is such a revision behind a port of its own.
            unknown = f"no single revision answers to {name_in(target)} on this port; call the revision's Service"
            refusal = NO_AUTOSCALER if entrance.revision else Refusal(404, unknown)
            self._refuse(request, refusal if synced else STARTING)

    def _refuse(self, request: ProxiedRequest, refusal: Refusal) -> None:
        try:
            request.refuse(refusal)
        except Exception:
            self._failures.exception("refusing an unrouted request")
