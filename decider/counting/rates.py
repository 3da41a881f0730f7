"""How far one decision may move the count."""

import math

from decider.counting.spec import Spec


def rate_limits(spec: Spec, ready: int, replaced: int) -> tuple[int, int]:
    """The fewest and the most pods that one decision may ask for.

    `replaced` of the ready pods have a replacement on top of the count. Counting both would keep an idle revision up.
    """
    base = ready or 1
    fewest = math.floor((base - replaced) / spec.max_scale_down_rate) if spec.reachable else 0
    return fewest, math.ceil(most) if (most := base * spec.max_scale_up_rate) < 2**31 else 2**31
