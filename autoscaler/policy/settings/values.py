"""Parsers for single values. Each raises ValueError with the remedy."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from autoscaler.kube.durations import format_duration, parse_duration

Parser = Callable[[str], Any]
LARGEST_INT32 = 2**31 - 1
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def number(example: str, low: float, high: float = math.inf, *, above: bool = False, unit: str = "a number") -> Parser:
    bounds = f"above {low:g}" if above else f"from {low:g}" if high < math.inf else f"of at least {low:g}"

    def parse(text: str) -> float:
        value = float(text) if _DECIMAL.fullmatch(text) else math.nan
        if math.isfinite(value) and low <= value <= high and not (above and value == low):
            return value
        raise ValueError(f"set {unit} {bounds}{f' to {high:g}' if high < math.inf else ''}, such as '{example}'")

    return parse


def percentage(example: str, low: float, high: float = math.inf, *, above: bool = False) -> Parser:
    return number(example, low, high, above=above, unit="a percentage, with no % sign,")


def whole(example: str, low: int = 0, high: int = LARGEST_INT32) -> Parser:
    def parse(text: str) -> int:
        if re.fullmatch(r"[+-]?[0-9]{1,18}", text) and low <= int(text) <= high:
            return int(text)
        raise ValueError(f"set a whole number from {low} to {high}, such as '{example}'")

    return parse


def duration(example: str, low_s: float = 0, high_s: float = math.inf, *, whole_seconds: bool = False) -> Parser:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if low_s <= (seconds := parse_duration(text)) <= high_s and (seconds % 1 == 0 or not whole_seconds):
                return seconds
        low = format_duration(low_s)
        bounds = f"from {low} to {format_duration(high_s)}" if high_s < math.inf else f"of at least {low}"
        raise ValueError(
            f"set a duration {bounds}{' in whole seconds' * whole_seconds}, "
            f"with its unit (s, m or h), such as '{example}'"
        )

    return parse


def burst_capacity(text: str) -> float:
    with suppress(ValueError):
        if (capacity := float(number("211", -1)(text))) >= 0 or capacity == -1:
            return capacity
    raise ValueError("set a number of requests, 0 or more, or '-1' to keep the activator in the path")


def _path(text: str) -> str:
    if re.fullmatch(r"/[!-~]{0,1023}", text) and "#" not in text:
        return text
    raise ValueError("set a path that starts with a slash and has no spaces, such as '/metrics'")


ADDRESS_KEYS: dict[str, Parser] = {"port": whole("8080", 1, 65535), "path": _path}
