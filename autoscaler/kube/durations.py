"""Durations as Go writes them, which is how Kubernetes and Knative take them."""

import re
from fractions import Fraction

_NANOSECONDS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": 10**9}
_NANOSECONDS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_PART = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})"
_LONGEST_TEXT = 64


def parse_duration(text: str) -> float:
    """Return seconds, or raise ValueError."""
    if len(text) <= _LONGEST_TEXT and re.fullmatch(rf"[+-]?(0|({_PART})+)", text):
        nanoseconds = sum(int(Fraction(number) * _NANOSECONDS[unit]) for number, unit in re.findall(_PART, text))
        if nanoseconds < 2**63:
            return (-nanoseconds if text[0] == "-" else nanoseconds) / 10**9
    raise ValueError(f"{text!r} is not a duration such as '90s' or '1m30s'")


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(seconds, 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"
