"""Which PodAutoscaler has each name in `podtide.dev/hosts`. Controllers and activators compute the same answer.

A claim is refused while it overlaps an older, accepted claim of another PodAutoscaler. The controller records accepted
claims in the status, which tenants cannot write. A recorded claim is older than any that is not, so an old
PodAutoscaler cannot take a name by adding it later. Among unrecorded claims, the PodAutoscalers' ages decide.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from heapq import heappop, heappush
from typing import Literal, NamedTuple

import msgspec

from autoscaler.kube.podautoscalers import HOSTS_KEY, PodAutoscaler, parse_hosts
from autoscaler.kube.resources import Key

# An annotation in the status.
ACCEPTED_HOSTS_KEY = "podtide.dev/accepted-hosts"


class _Record(msgspec.Struct):
    version: Literal[1]
    # When each claim was accepted, in Unix time.
    hosts: dict[str, int]


class _Claim(NamedTuple):
    """Of two that overlap, the one that sorts first is accepted."""

    # Minus the time of its record, or infinity. Of two records the later counts: the other was left in the status of a
    # PodAutoscaler that gave the host up while it had another class.
    rank: float
    created_at: float
    owner: Key
    host: str


class HostClaims:
    """A change costs time only for the claims that it overlaps."""

    def __init__(self) -> None:
        self._claims: dict[Key, tuple[_Claim, ...]] = {}
        self._accepted: dict[str, _Claim] = {}
        # The accepted hosts, spelled backwards and sorted, so that those under one wildcard are adjacent.
        self._backwards: list[str] = []
        # The refused claims, by the accepted claim that is in their way, and the reverse.
        self._blocked: defaultdict[_Claim, set[_Claim]] = defaultdict(set)
        self._blocker: dict[_Claim, _Claim] = {}
        self._refused: defaultdict[str, set[_Claim]] = defaultdict(set)

    def update(self, key: Key, autoscaler: PodAutoscaler | None) -> set[Key]:
        """Take in a PodAutoscaler's change. Returns the PodAutoscalers whose claims were decided again."""
        before, after = self._claims.pop(key, ()), _claims_of(autoscaler) if autoscaler else ()
        if after:
            self._claims[key] = after
        undecided = sorted(claim for claim in set(after) - set(before) if not _is_anothers_service(claim))
        for claim in set(before) - set(after):
            self._withdraw(claim, undecided)
        owners = {key} if before != after else set()
        while undecided:
            owners.add((claim := heappop(undecided)).owner)
            self._decide(claim, undecided)
        return owners

    def owner_of(self, host: str, is_exempt: Callable[[Key], bool] = lambda _: False) -> Key | None:
        """An exempt PodAutoscaler's refused claims count too, where they are more specific than any accepted one."""
        for name in _names_covering(host):
            exempt = (claim for claim in self._refused.get(name, ()) if is_exempt(claim.owner))
            if claim := self._accepted.get(name) or min(exempt, default=None):
                return claim.owner
        return None

    def record(self, key: Key, now: float) -> str | None:
        """What the PodAutoscaler's status should have under ACCEPTED_HOSTS_KEY."""
        accepted = (claim for claim in self._claims.get(key, ()) if self._accepted.get(claim.host) == claim)
        hosts = {claim.host: int(now if claim.rank == math.inf else -claim.rank) for claim in accepted}
        return msgspec.json.encode(_Record(1, hosts)).decode() if hosts else None

    def refusals(self, key: Key) -> Iterator[str]:
        """Each refused host, and why. Nothing is said of a PodAutoscaler in another namespace."""
        for claim in self._claims.get(key, ()):
            if blocker := self._blocker.get(claim):
                is_neighbour = blocker.owner.namespace == key.namespace
                rival = f"{blocker.host} of PodAutoscaler {blocker.owner.name}" if is_neighbour else "another namespace"
                yield f"{claim.host} overlaps an older claim ({rival})"
            elif _is_anothers_service(claim):
                yield f"{claim.host} is the name of a Service in another namespace"

    def _decide(self, claim: _Claim, undecided: list[_Claim]) -> None:
        newer = set()
        for rival in self._overlapping(claim.host):
            if rival.owner != claim.owner:
                if rival < claim:
                    self._blocker[claim] = rival
                    self._blocked[rival].add(claim)
                    self._refused[claim.host].add(claim)
                    return
                newer.add(rival)
        for rival in newer:
            self._withdraw(rival, undecided)
            heappush(undecided, rival)
        self._accepted[claim.host] = claim
        insort(self._backwards, claim.host[::-1])

    def _withdraw(self, claim: _Claim, undecided: list[_Claim]) -> None:
        if blocker := self._blocker.pop(claim, None):
            self._blocked[blocker].remove(claim)
            self._refused[claim.host].remove(claim)
            if not self._refused[claim.host]:
                del self._refused[claim.host]
        elif self._accepted.get(claim.host) == claim:
            del self._accepted[claim.host], self._backwards[bisect_left(self._backwards, claim.host[::-1])]
            for refused in list(self._blocked[claim]):
                self._withdraw(refused, undecided)
                heappush(undecided, refused)
            del self._blocked[claim]

    def _overlapping(self, host: str) -> Iterator[_Claim]:
        yield from filter(None, map(self._accepted.get, _names_covering(host)))
        if host.startswith("*"):
            domain = host[:0:-1]
            for index in range(bisect_left(self._backwards, domain), len(self._backwards)):
                if not (backwards := self._backwards[index]).startswith(domain):
                    return
                if not _namespace_in(name := backwards[::-1]):
                    yield self._accepted[name]


def _claims_of(autoscaler: PodAutoscaler) -> tuple[_Claim, ...]:
    if not (autoscaler.is_ours and HOSTS_KEY in autoscaler.annotations):
        return ()
    ranks: dict[str, int] = {}
    with suppress(msgspec.DecodeError):
        record = msgspec.json.decode(autoscaler.status_annotations.get(ACCEPTED_HOSTS_KEY, ""), type=_Record)
        ranks = {host: -accepted_at for host, accepted_at in record.hosts.items()}
    # While the annotation cannot be read, the recorded claims stay in force.
    hosts = tuple(ranks)
    with suppress(ValueError):
        hosts = parse_hosts(autoscaler.annotations[HOSTS_KEY])
    return tuple(
        _Claim(ranks.get(host, math.inf), autoscaler.created_at, autoscaler.key, host) for host in sorted({*hosts})
    )


def _names_covering(host: str) -> Iterator[str]:
    """The host itself, and then the wildcards that cover it, longest first."""
    yield host
    labels = host.split(".")
    # No wildcard covers a Service's name, whatever the cluster's domain.
    if all(labels) and not _namespace_in(host):
        yield from (".".join(("*", *labels[start:])) for start in range(1, len(labels) - 1))


def _namespace_in(host: str) -> str | None:
    """The namespace, if the host has the form NAME.NAMESPACE.svc, with or without a domain after it."""
    match host.split(".", 3):
        case [name, namespace, "svc", *_] if name != "*":
            return namespace
    return None


def _is_anothers_service(claim: _Claim) -> bool:
    return _namespace_in(claim.host) not in (None, claim.owner.namespace)
