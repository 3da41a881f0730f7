"""The units that a scraped histogram of latency may have."""

import re

# The seconds in each unit.
UNITS_S = {"minutes": 60.0, "seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
_UNIT_WORDS = {
    word: unit
    for unit, short in zip(UNITS_S, ("mins", "s sec secs", "ms msec millis", "us usec micros", "ns nanos"), strict=True)
    for word in (unit, unit.removesuffix("s"), *short.split())
}


def unit_in_name(name: str) -> str | None:
    """The unit that a histogram's name ends with, or else spells out, as in latency_milliseconds_by_route."""
    *words, last = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)
    return _UNIT_WORDS.get(last.lower()) or next(
        (word for word in map(str.lower, words[::-1]) if word in UNITS_S), None
    )
