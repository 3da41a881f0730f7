"""The one clock of a controller. Lint keeps its code from reading any other.

A controller is given its clock with `use`, and every task and callback that it starts inherits that clock. So the
simulation can run several controllers in one process, in virtual time, each with a wall clock of its own.
"""

import time
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Protocol


class Clock(Protocol):
    def now(self) -> float:
        """Starts at Unix time, and does not follow jumps of the wall clock. Decisions use this."""

    def wall(self) -> float:
        """Unix time, for what is stored or shown."""

    def cpu_s(self) -> float:
        """The CPU time that this thread has used."""


class SystemClock:
    def __init__(self) -> None:
        self._offset_s = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset_s

    def wall(self) -> float:
        return time.time()

    def cpu_s(self) -> float:
        return time.thread_time()


_SYSTEM = SystemClock()
_clock: ContextVar[Clock] = ContextVar("clock", default=_SYSTEM)


def use(clock: Clock) -> None:
    _clock.set(clock)


def now() -> float:
    return _clock.get().now()


def wall() -> float:
    return _clock.get().wall()


def cpu_s() -> float:
    return _clock.get().cpu_s()


def skew_s() -> int:
    """How far the wall clock has jumped since this process started."""
    return round(wall() - now())


def timestamp(*, microseconds: bool = False) -> str:
    """The wall clock, as Kubernetes writes a Time or a MicroTime."""
    at = datetime.fromtimestamp(wall(), UTC)
    return at.strftime("%Y-%m-%dT%H:%M:%S.%fZ" if microseconds else "%Y-%m-%dT%H:%M:%SZ")
