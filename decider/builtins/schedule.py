"""The recommender that follows a timetable."""

import math
import re
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from decider.plugins.answers import MOST_PODS
from podtide import Fleet, Recommendation, recommender

# An answer is checked this often even so, in case the wall clock is set.
LONGEST_VALID_S = 60


@recommender
def schedule(fleet: Fleet, *, start: str, end: str, pods: int, timezone: str = "UTC") -> Recommendation:
    """At least this many pods from each `start` to the next `end`; each is a cron expression or a daily HH:MM."""
    if not 0 <= pods <= MOST_PODS:
        raise ValueError(f"pods is {pods}; set a whole number from 0 to {MOST_PODS}")
    if start == end:
        raise ValueError(f"start and end are both {start!r}; for a floor that never ends, set min-scale")
    minute = int(fleet.now // 60)
    (started, next_start), (ended, next_end) = (
        _around("start", start, timezone, minute),
        _around("end", end, timezone, minute),
    )
    valid_for_s = min(next_start - fleet.now, next_end - fleet.now, LONGEST_VALID_S)
    # Like min-scale, it does not keep a revision alive that no route leads to.
    if started > ended and fleet.reachable:
        return Recommendation(
            pods, f"from {start} to {end} in {timezone}", valid_for_s=valid_for_s, valid_under_load_s=valid_for_s
        )
    return Recommendation(
        0, f"no floor until {start} in {timezone}", valid_for_s=valid_for_s, valid_under_load_s=valid_for_s
    )


@lru_cache(maxsize=4096)
def _around(option: str, text: str, timezone: str, minute: int) -> tuple[float, float]:
    """The latest time that matches, this minute included, and the next."""
    try:
        moment = datetime.fromtimestamp(minute * 60 + 1, ZoneInfo(timezone))
    except (KeyError, ValueError, OSError):
        raise ValueError(f"timezone is {timezone!r}; set an IANA name, such as 'Europe/Berlin'") from None
    daily = re.fullmatch(r"([0-9]{1,2}):([0-9]{2})", text.strip())
    cron = f"{daily[2]} {daily[1]} * * *" if daily else text
    try:
        if len(cron.split()) != 5:
            raise CronSimError("Wrong number of fields")
        before, after = next(CronSim(cron, moment, reverse=True), None), next(CronSim(cron, moment), None)
    except CronSimError as error:
        remedy = "set five cron fields, such as '0 6 * * mon-fri', or a time, such as '06:00'"
        raise ValueError(f"{option} is {text!r} ({str(error).lower()}); {remedy}") from None
    return before.timestamp() if before else -math.inf, after.timestamp() if after else math.inf
