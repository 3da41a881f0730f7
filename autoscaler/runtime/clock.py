"""The controller's time: it starts at Unix time, and does not follow jumps of the wall clock."""

import time

_OFFSET_S = time.time() - time.monotonic()


def now() -> float:
    return time.monotonic() + _OFFSET_S


def from_monotonic(reading: float) -> float:
    return reading + _OFFSET_S


def skew_s() -> int:
    """How far the wall clock has jumped since this process started."""
    return round(time.time() - now())


def timestamp() -> str:
    """The wall clock, as Kubernetes writes it."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
