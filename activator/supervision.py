"""Handling of unexpected exceptions in background work, so that one revision's failure stays with that revision."""

import logging
from collections.abc import Awaitable, Callable
from time import monotonic

from autoscaler.runtime.backoff import Backoff

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.05
LONGEST_RETRY_S = 2.0
LOG_INTERVAL_S = 10.0


class FailureLog:
    """Logs each kind of failure once in LOG_INTERVAL_S, because a loop may meet it many times a second."""

    __slots__ = ("_logged", "_reset_at")

    def __init__(self) -> None:
        self._logged: set[str] = set()
        self._reset_at = 0.0

    def exception(self, activity: str) -> None:
        """Log the exception that is being handled. `activity` says what failed, as in "probing pod ns/name"."""
        if (now := monotonic()) >= self._reset_at:
            self._logged.clear()
            self._reset_at = now + LOG_INTERVAL_S
        if activity not in self._logged:
            self._logged.add(activity)
            log.exception("%s failed", activity)


async def retry_on_failure(work: Callable[[], Awaitable[None]], activity: str) -> None:
    """Run `work` until it returns. If it raises, log the exception, back off and run it again."""
    failures, backoff = FailureLog(), Backoff(FIRST_RETRY_S, LONGEST_RETRY_S)
    while True:
        try:
            return await work()
        except Exception:
            failures.exception(activity)
        await backoff.sleep()
