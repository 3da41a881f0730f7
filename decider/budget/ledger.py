"""A budget's one record, with an entry for each revision. Only a revision's own controller changes its entry.

A rise is reserved in the record before it is written, and both writes are conditional: the first on the record's
resourceVersion, and the second on the Deployment's. So once a Deployment shows at a later version, the rise has
either happened or never will. That lets any controller give a reservation up, with no clock to trust.
"""

from collections.abc import Mapping

from decider.budget.allocation import WEIGHT_PARTS, Claim, allocate
from decider.value import Value, replace

MOST_ENTRIES = 500


class Demand(Value, frozen=True, omit_defaults=True):
    """What a revision's last step asks of its budget, in pods."""

    want: int = 0
    minimum: int = 0
    priority: int = 0
    weight: int = WEIGHT_PARTS
    # The count is not the budget's to lower: the revision is paused, or its claim has a fault.
    fixed: bool = False
    # While holds keep pods that should go: how many the revision has to keep in all.
    kept: int = 0
    # A higher count that the revision wanted a moment ago. That room is not lent out yet.
    lately: int = 0
    # While more pods than this have failed to start.
    runnable: int | None = None
    # Detached pods that serve, and so stand for that many of `want`.
    detached: int = 0
    # The pods that a stuck rollout has beyond its count. Only a lower count frees their room.
    stuck_surge: int = 0
    # This many of `want` are standby pods, which get only the room that nobody else wants.
    standby: int = 0


class Usage(Value, frozen=True):
    """What a controller's caches show of one revision's Deployment."""

    deployment: str
    replicas: int
    # The amount for one more pod; and for every pod that exists, or that the count calls for.
    size: int
    amount: int
    # The Deployment's resourceVersion, and the one that the watch on pods has reached.
    version: int
    pods_version: int
    # No pod that the Deployment's status counts is missing from the cache.
    complete: bool = True
    # The count has fallen, and the pods that go have yet to show it. A rise would take them for its own.
    falling: bool = False


class Entry(Value, frozen=True, omit_defaults=True):
    deployment: str
    demand: Demand
    size: int
    # The count and the amount, with any rise that has been reserved.
    replicas: int = 0
    amount: int = 0
    # Both fall only on a view of a later Deployment than this, and of pods no older than that.
    after_version: int = 0
    pods_version: int = 0


class Allowance(Value, frozen=True):
    """What a budget lets one revision do."""

    # Pods above this count have to go.
    most: int
    # The count that may be written, as long as the Deployment has this resourceVersion.
    reserved: int = 0
    version: int = 0
    # The count that there is room for now, while that is less than the revision wants.
    short_at: int | None = None
    minimums_exceed: bool = False


class Plan(Value, frozen=True):
    entries: Mapping[str, Entry]
    # For the revisions with a demand. An allowance holds once `entries` is stored.
    allowances: Mapping[str, Allowance]
    # The amount that each revision takes.
    amounts: Mapping[str, int]


def plan(limit: int, stored: Mapping[str, Entry], usages: Mapping[str, Usage], demands: Mapping[str, Demand]) -> Plan:
    """`usages` has every revision that names the budget. `demands` has this controller's, and each is in `usages`."""
    entries = dict(stored)
    for name, demand in demands.items():
        if name in entries or len(entries) < MOST_ENTRIES:
            entries[name] = _updated(entries.get(name), demand, usages[name])
            if not (demand.want or demand.lately or entries[name].amount):
                del entries[name]
    # A revision with no entry counts too: its controller may be away, or of an earlier release.
    amounts = {name: usage.amount for name, usage in usages.items()}
    amounts |= {name: max(entry.amount, amounts.get(name, 0)) for name, entry in entries.items()}

    claims = [_claim(name, entry) for name, entry in entries.items() if entry.size]
    most = _entitlements(limit, claims, entries)
    due = {claim.name: _due(entries[claim.name], most[claim.name]) for claim in claims}
    covered = [
        replace(claim, has=_covered(entries[claim.name], usages[claim.name])) if claim.name in demands else claim
        for claim in claims
    ]
    granted = _grants(limit - sum(amounts.values()), covered, due)
    minimums_exceed = sum(min(claim.minimum, claim.want) * claim.size for claim in claims) > limit
    allowances = {}
    for name, demand in demands.items():
        usage, entry = usages[name], entries.get(name)
        count = min(granted[name], due[name]) if name in due else usage.replicas
        if entry and count > usage.replicas and usage.version >= entry.after_version and not usage.falling:
            entry = entries[name] = _reserved(entry, usage, count)
            amounts[name] = max(entry.amount, amounts[name])
        reserved = entry.replicas if entry and entry.after_version == usage.version else 0
        short_at = count + demand.detached if count + demand.detached < demand.want - demand.standby else None
        allowances[name] = Allowance(most.get(name, usage.replicas), reserved, usage.version, short_at, minimums_exceed)
    return Plan(entries, allowances, amounts)


def _due(entry: Entry, most: int) -> int:
    """The Deployment's count that the revision is entitled to, and wants."""
    return max(min(most, entry.demand.want) - entry.demand.detached, 0)


def _updated(before: Entry | None, demand: Demand, usage: Usage) -> Entry:
    entry = Entry(
        usage.deployment, demand, usage.size, usage.replicas, usage.amount, usage.version - 1, usage.pods_version
    )
    if before is None:
        return entry
    if not (usage.version > before.after_version and usage.pods_version >= before.pods_version and usage.complete):
        entry = replace(
            entry,
            replicas=max(entry.replicas, before.replicas),
            amount=max(entry.amount, before.amount),
            after_version=max(entry.after_version, before.after_version),
            pods_version=max(entry.pods_version, before.pods_version),
        )
    if (entry.replicas, entry.amount) == (before.replicas, before.amount):
        # Versions change all the time, and are no reason for a write.
        return replace(entry, after_version=before.after_version, pods_version=before.pods_version)
    return entry


def _covered(entry: Entry, usage: Usage) -> int:
    """The count that its amount is enough for. After a fall, pods that are still stopping take part of that."""
    return min(entry.replicas, usage.replicas + (entry.amount - usage.amount) // entry.size)


def _reserved(entry: Entry, usage: Usage, count: int) -> Entry:
    amount = max(usage.amount + (count - usage.replicas) * usage.size, entry.amount)
    return replace(entry, replicas=max(count, entry.replicas), amount=amount, after_version=usage.version)


def _claim(name: str, entry: Entry) -> Claim:
    demand = entry.demand
    return Claim(
        name,
        entry.size,
        max(demand.want, demand.lately),
        demand.minimum,
        demand.priority,
        demand.weight,
        entry.replicas,
        demand.runnable,
        max(demand.want - demand.standby, demand.lately) if demand.standby else None,
    )


def _entitlements(limit: int, claims: list[Claim], entries: Mapping[str, Entry]) -> dict[str, int]:
    fixed = {claim.name: min(claim.has, claim.want) for claim in claims if entries[claim.name].demand.fixed}
    most = allocate(limit, claims, fixed)
    held = [claim for claim in claims if entries[claim.name].demand.kept > most[claim.name]]
    short = (claim for claim in claims if claim.has < _due(entries[claim.name], most[claim.name]))
    waiting = max((claim.priority for claim in short), default=None)
    if waiting is None:
        return most
    if stuck := sum(entry.demand.stuck_surge * entry.size for entry in entries.values()):
        reduced = allocate(limit - stuck, claims, fixed)
        most |= {claim.name: reduced[claim.name] for claim in claims if claim.priority < waiting}
    # A higher priority waits for pods that are held, so the next lowest gives up some of its own instead.
    results: dict[tuple[str, ...], dict[str, int]] = {}
    for claim in claims:
        others = tuple(each.name for each in held if each.priority <= claim.priority and each is not claim)
        if others and claim.priority < waiting and claim.name not in fixed:
            if others not in results:
                results[others] = allocate(limit, claims, fixed | {name: entries[name].demand.kept for name in others})
            most[claim.name] = min(most[claim.name], max(results[others][claim.name], claim.minimum))
    return most


def _grants(room: int, claims: list[Claim], due: Mapping[str, int]) -> dict[str, int]:
    """The counts that the free room is enough for now, given out in the same order."""
    has = {claim.name: claim.has for claim in claims}
    taken = sum(claim.has * claim.size for claim in claims)
    return allocate(room + taken, [replace(claim, want=due[claim.name]) for claim in claims], has)
