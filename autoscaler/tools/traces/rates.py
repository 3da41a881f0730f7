"""Rates give fractions of requests."""

import numpy as np

from decider.load.columns import Array


def whole_requests(amounts: Array) -> Array:
    """What is rounded off one row is carried to the next, so a low rate keeps its total."""
    totals: Array = np.floor(np.cumsum(amounts) + 0.5).astype(np.int64)
    return np.diff(totals, prepend=0)
