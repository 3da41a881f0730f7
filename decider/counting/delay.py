"""The scale-down delay: the largest count of the last so many seconds."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from decider.counting.averages import TICK_S
from decider.value import Value


class Peak(NamedTuple):
    pods: int
    # The last tick at which this count was asked for.
    at: float


class Delay(Value, frozen=True):
    latest: int = 0
    # Earlier counts above the latest, falling from the oldest to the newest.
    peaks: tuple[Peak, ...] = ()


def restored_delay(peaks: Iterable[tuple[int, float]]) -> Delay:
    return Delay(0, tuple(Peak(pods, at // TICK_S * TICK_S) for pods, at in peaks))


def next_delay(before: Delay | None, pods: int, delay_s: float, now: float) -> Delay:
    peaks = before.peaks if before else ()
    if before and pods < before.latest:
        # The earlier count stood until this step, whether or not the ticks in between needed one.
        peaks = (*peaks, Peak(before.latest, (now - 1) // TICK_S * TICK_S))
    return Delay(pods, tuple(peak for peak in peaks if peak.pods > pods and now < expiry(peak, delay_s)))


def expiry(peak: Peak, delay_s: float) -> float:
    return peak.at + math.ceil(delay_s / TICK_S) * TICK_S
