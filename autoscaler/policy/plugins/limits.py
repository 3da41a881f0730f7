"""Checks and describes single values against the `Allowed` limits that a plugin declares for an option."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from autoscaler.kube.durations import format_duration
from autoscaler.kube.quantities import format_memory
from decider.plugins.declarations import Allowed, Bound
from decider.plugins.snapshot import Quantity

_MIB = 2**20
_CRON = "five cron fields, such as '0 6 * * mon-fri'"
_FORMATS = {
    "cron": _CRON,
    "cron-or-time": f"{_CRON}, or a time, such as '06:00'",
    "timezone": "an IANA name, such as 'Europe/Berlin'",
}
_NOUNS = {int: "a whole number", float: "a number", timedelta: "a duration", Quantity: "a share or an amount"}
# The types of option that each type of bound can limit.
_LIMITED_BY: dict[type, tuple[type, ...]] = {
    int: (int, float, Quantity),
    float: (int, float, Quantity),
    timedelta: (timedelta,),
    Quantity: (Quantity,),
}


def limits_for(scalar_type: Any, declared: Iterable[Allowed]) -> list[Allowed]:
    """The limits that apply to values of this type. An option that is a union may have limits for its other types."""

    def applies(allowed: Allowed) -> bool:
        if not allowed.bounds:
            return allowed.format is not None and scalar_type is str
        return allowed.format is None and all(scalar_type in _LIMITED_BY.get(type(b), ()) for b in allowed.bounds)

    return list(filter(applies, declared))


def violation(value: Any, allowed: Allowed) -> str | None:
    """None if the value is allowed. Otherwise a detail for the error, which is empty when the limits say it all."""
    if allowed.format == "timezone":
        return None if _is_timezone(value) else ""
    if allowed.format:
        return _cron_error(value, or_time=allowed.format == "cron-or-time")
    size = _magnitude(value)
    within = (
        all(bound.share == value.share for bound in allowed.bounds if isinstance(bound, Quantity))
        and (allowed.above is None or size > _magnitude(allowed.above))
        and (allowed.at_least is None or size >= _magnitude(allowed.at_least))
        and (allowed.at_most is None or size <= _magnitude(allowed.at_most))
        and (allowed.multiple_of is None or not size % _magnitude(allowed.multiple_of))
    )
    return None if within else ""


def describe_limit(scalar_type: Any, allowed: Allowed) -> str:
    """For example, "a whole number from 0 to 10"."""
    if allowed.format:
        return _FORMATS[allowed.format]
    noun = _NOUNS[scalar_type]
    for bound in allowed.bounds:
        if isinstance(bound, Quantity):
            noun = "a share" if bound.share else "an amount"
    phrases = [(allowed.above, "above"), (allowed.at_least, "of at least"), (allowed.at_most, "up to")]
    if allowed.at_least is not None and allowed.at_most is not None:
        phrases[1:] = [(allowed.at_least, "from"), (allowed.at_most, "to")]
    phrases.append((allowed.multiple_of, "in steps of"))
    return " ".join([noun, *(f"{words} {as_written(bound)}" for bound, words in phrases if bound is not None)])


def as_written(value: object) -> str:
    """A value as a policy would give it."""
    if isinstance(value, timedelta):
        return format_duration(value.total_seconds())
    if isinstance(value, Quantity) and not value.share and value.value and value.value % _MIB == 0:
        return format_memory(value.value)
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _magnitude(value: Bound) -> Any:
    return value.value if isinstance(value, Quantity) else value


def _is_timezone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


def _cron_error(text: str, *, or_time: bool) -> str | None:
    if or_time and (daily := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})", text.strip())):
        text = f"{daily[2]} {daily[1]} * * *"
    # CronSim would also take a sixth field, for seconds.
    if len(text.split()) != 5:
        return "wrong number of fields"
    try:
        CronSim(text, datetime.fromtimestamp(0, UTC))
    except CronSimError as error:
        return str(error).lower()
    except ValueError:
        return ""
    return None
