"""How many pods each revision is entitled to: minimums first, then by priority, and equal priorities by weight."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from decider.value import Value

# A weight is a whole number of these parts, so that equal shares compare as equal.
WEIGHT_PARTS = 1000


class Claim(Value, frozen=True):
    name: str
    # The amount that one pod takes; above 0.
    size: int
    # In pods.
    want: int
    minimum: int = 0
    priority: int = 0
    weight: int = WEIGHT_PARTS
    # The pods that it has. Of two revisions with an equal right to a pod, the one that has it keeps it.
    has: int = 0
    # More pods than this have failed to start, so they get only the room that nobody else wants.
    runnable: int | None = None
    # More pods than this would be on standby, so they come after even those.
    awake: int | None = None

    @property
    def want_awake(self) -> int:
        return self.want if self.awake is None else min(self.want, self.awake)

    @property
    def want_to_run(self) -> int:
        return self.want_awake if self.runnable is None else min(self.want_awake, self.runnable)


def allocate(limit: int, claims: Sequence[Claim], floors: Mapping[str, int] | None = None) -> dict[str, int]:
    """`floors` has pods that are taken already, whatever the limit. The rest is given out until no wanted pod fits."""
    pods = {claim.name: (floors or {}).get(claim.name, 0) for claim in claims}
    wanted = {claim.name: max(claim.want, pods[claim.name]) for claim in claims}
    if sum(wanted[claim.name] * claim.size for claim in claims) <= limit:
        return wanted
    room = limit - sum(pods[claim.name] * claim.size for claim in claims)
    for tier, goals in _rounds(claims):
        room = _share(room, tier, goals, pods)
    return pods


def _rounds(claims: Sequence[Claim]) -> Iterator[tuple[list[Claim], dict[str, int]]]:
    ranked = sorted(claims, key=lambda claim: -claim.priority)
    tiers = [list(tier) for _, tier in groupby(ranked, key=lambda claim: claim.priority)]
    for tier in tiers:
        yield tier, {claim.name: min(claim.minimum, claim.want_to_run) for claim in tier}
    for tier in tiers:
        yield tier, {claim.name: claim.want_to_run for claim in tier}
    for tier in tiers:
        yield tier, {claim.name: claim.want_awake for claim in tier}
    for tier in tiers:
        yield tier, {claim.name: claim.want for claim in tier}


def _share(room: int, tier: list[Claim], goals: Mapping[str, int], pods: dict[str, int]) -> int:
    """Each pod goes to the revision that would then have the least for its weight. Returns the room that is left."""
    while tier := [claim for claim in tier if pods[claim.name] < goals[claim.name] and claim.size <= room]:
        if len(tier) == 1:
            (claim,) = tier
            added = min(goals[claim.name] - pods[claim.name], room // claim.size)
            pods[claim.name] += added
            return room - added * claim.size
        # All pods below the highest level that fits are given at once, so the time does not grow with their number.
        level = _highest_level(room, tier, goals, pods)
        for claim in tier:
            count = _pods_at(level, claim, goals, pods)
            room, pods[claim.name] = room - (count - pods[claim.name]) * claim.size, count
        next_up = [claim for claim in tier if _pods_at(level + 1, claim, goals, pods) > pods[claim.name]]
        for claim in sorted(next_up, key=lambda claim: (claim.has <= pods[claim.name], claim.name)):
            if claim.size <= room:
                room, pods[claim.name] = room - claim.size, pods[claim.name] + 1
    return room


def _highest_level(room: int, tier: list[Claim], goals: Mapping[str, int], pods: Mapping[str, int]) -> int:
    def fits(level: int) -> bool:
        return sum((_pods_at(level, claim, goals, pods) - pods[claim.name]) * claim.size for claim in tier) <= room

    low, high = 0, max(goals[claim.name] * claim.size * _FINE // claim.weight for claim in tier) + 1
    if fits(high):
        return high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


# A level is an amount for each part of weight, times this. No weight is larger, so one level adds one pod at most.
_FINE = 1000 * WEIGHT_PARTS


def _pods_at(level: int, claim: Claim, goals: Mapping[str, int], pods: Mapping[str, int]) -> int:
    return max(min(level * claim.weight // (claim.size * _FINE), goals[claim.name]), pods[claim.name])
