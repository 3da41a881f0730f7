"""Amounts of CPU and memory as Kubernetes writes them."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

_FACTORS = {
    **{
        suffix: Decimal(1000) ** power
        for power, suffix in enumerate(("n", "u", "m", "", "k", "M", "G", "T", "P", "E"), -3)
    },
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"\+?([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:([eE][+-]?[0-9]{1,2})|([numkMGTPE]|[KMGTPE]i))?"
)


def parse_quantity(text: str) -> float:
    """Return cores or bytes, or raise ValueError."""
    if not (match := _QUANTITY.fullmatch(text)):
        raise ValueError("set a quantity such as '500m', '2' or '512Mi'")
    return float(Decimal(match[1] + (match[2] or "")) * _FACTORS[match[3] or ""])


# Each change to a pod parses several quantities, and few differ. Only short texts match, so the cache stays small.
_parse_remembered = lru_cache(maxsize=1024)(parse_quantity)


def stored_quantity(text: str) -> float:
    """Parse a quantity that the API server has accepted, whose only possible fault is being too large."""
    return _parse_remembered(text) if _QUANTITY.fullmatch(text) else 2.0**63


def cpu_and_memory(amounts: Mapping[str, str] | None) -> tuple[float, float]:
    """Return cores and bytes; a missing amount is 0."""
    if not amounts:
        return 0, 0
    return (stored_quantity(amounts.get("cpu", "0")), stored_quantity(amounts.get("memory", "0")))


def format_memory(size: float) -> str:
    """Rounded up to a mebibyte."""
    return f"{-(-int(size) // 2**20)}Mi"
