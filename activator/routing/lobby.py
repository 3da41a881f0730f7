"""Requests for a PodAutoscaler that the watch has not shown: the ingress may have heard of it first."""

from collections.abc import Callable
from itertools import takewhile
from time import monotonic

from activator.admission.revision import Revision
from activator.admission.ticket import Allowance, Refusal, Ticket
from activator.limits import Limits
from activator.routing.directory import Target

STARTING = Refusal(503, "the activator has not read the PodAutoscalers yet; try again shortly")


class Lobby:
    def __init__(self, limits: Limits, total: Allowance) -> None:
        self._wait_s = limits.unrouted_wait_s
        self._allowance = Allowance("unknown revisions", limits.unrouted_requests, limits.unrouted_bytes, total)
        self._targets: dict[Ticket, Target] = {}

    def admit(self, ticket: Ticket, target: Target) -> None:
        if refusal := self._allowance.objection(1, ticket.size):
            ticket.refuse(refusal)
            return
        ticket.place, ticket.arrived_at = self, monotonic()
        ticket.hold(self._allowance)
        self._targets[ticket] = target

    def remove(self, ticket: Ticket, *, served: bool) -> None:
        del self._targets[ticket]
        ticket.unhold()

    def reroute(self, find: Callable[[Target], Revision | None]) -> None:
        for ticket, target in list(self._targets.items()):
            if revision := find(target):
                ticket.leave()
                revision.admit(ticket)

    def expire(self, now: float, *, synced: bool) -> None:
        for ticket in list(takewhile(lambda ticket: now - ticket.arrived_at >= self._wait_s, self._targets)):
            unknown = f"no single PodAutoscaler answers to {self._targets[ticket]}; use the Host NAME.NAMESPACE"
            ticket.refuse(Refusal(404, unknown) if synced else STARTING)
