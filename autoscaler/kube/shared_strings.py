"""Lets cached objects share their short strings, which are mostly the same for every revision."""

from functools import lru_cache
from typing import Any

# Anything past these limits is not shared, so that a huge object cannot fill the cache or stall the event loop.
LONGEST_STRING = 128
MOST_VISITS = 4_000


def with_shared_strings(value: Any, visits: int = MOST_VISITS) -> Any:
    """An equal copy of JSON data. Each part gets an even share of the `visits`, so the work is bounded."""
    if type(value) is str:
        return _shared(value) if len(value) <= LONGEST_STRING else value
    if type(value) not in (dict, list) or not value or len(value) >= visits:
        return value
    share = visits // (len(value) + 1)
    if type(value) is list:
        return [with_shared_strings(item, share) for item in value]
    return {with_shared_strings(key): with_shared_strings(item, share) for key, item in value.items()}


# Not sys.intern, whose strings Python 3.12 never frees.
@lru_cache(maxsize=4096)
def _shared(text: str) -> str:
    return text
