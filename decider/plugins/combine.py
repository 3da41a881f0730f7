"""How the answers of several plugins of one kind become one."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from decider.plugins.answers import Costs, Holds
from decider.plugins.kinds import HoldAll, Pin, Recommendation
from decider.plugins.snapshot import Pod


class Advice(NamedTuple):
    pods: int
    hold: bool
    release: bool
    at_most: float = math.inf


class Hold(NamedTuple):
    reason: str
    # The pod stays in service instead of being cordoned.
    pinned: bool = False


def combine_recommendations(answers: Iterable[Recommendation | None]) -> Advice:
    pods, hold, release, at_most = 0, False, False, math.inf
    for answer in answers:
        if answer:
            pods, hold, release = max(pods, answer.pods), hold or answer.hold, release or answer.release
            at_most = min(at_most, answer.at_most or at_most)
    return Advice(pods, hold, release, at_most)


def combine_holds(answers: Iterable[tuple[str, Holds]], pods: Sequence[Pod]) -> dict[str, Hold]:
    """Take (guard's name, its answer) pairs, and return each held pod's reasons."""
    found: defaultdict[str, list[Hold]] = defaultdict(list)
    for guard, answer in answers:
        for pod in pods:
            if isinstance(answer, HoldAll):
                found[pod.name].append(Hold(f"{guard}: {answer.reason}", pinned=True))
            elif pod.started and (why := answer.get(pod.name)):
                pinned = isinstance(why, Pin)
                found[pod.name].append(Hold(f"{guard}: {why.reason if isinstance(why, Pin) else why}", pinned))
    return {
        pod: Hold("; ".join(hold.reason for hold in holds), any(hold.pinned for hold in holds))
        for pod, holds in found.items()
    }


def combine_costs(answers: Iterable[tuple[float, Costs]], pods: Sequence[Pod]) -> dict[str, float]:
    """Take (weight, answer) pairs. Each answer is stretched to run from 0 to 1, so that units do not matter."""
    totals = dict.fromkeys((pod.name for pod in pods), 0.0)
    for weight, costs in answers:
        known = {pod: cost / 2 for pod in totals if (cost := costs.get(pod)) is not None}
        # Halved above, so that the spread of two finite floats is finite.
        lowest = min(known.values(), default=0)
        spread = max(known.values(), default=0) - lowest or 1
        for pod in totals:
            totals[pod] += weight * ((known[pod] - lowest) / spread if pod in known else _UNKNOWN_COST)
    return totals


_UNKNOWN_COST = 1.001
