"""Lists, counts and other people's text, as messages show them."""

from collections.abc import Iterable

MOST_LISTED = 5


def listed(items: Iterable[str]) -> str:
    everything = sorted(items)
    rest = len(everything) - MOST_LISTED
    return "; ".join(everything[:MOST_LISTED]) + (f"; and {rest} more" if rest > 0 else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Without the control characters that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
