"""How many slots keep waits short: for steady random arrivals, and for the arrivals that were seen."""

import math
from dataclasses import dataclass, field

LONGEST_BURST_S = 32


def erlang_slots(busy: float, service_s: float, wait_s: float, risk: float) -> float:
    """The slots with which only the share `risk` of Poisson arrivals waits over `wait_s`, given `busy` slots of work.

    This is the Erlang C formula in Halfin and Whitt's form, which takes the same time for any load.
    """
    if busy <= 0:
        return 0.0
    root, low, high = math.sqrt(busy), 0.0, 8.0
    for _ in range(12):
        spare = (low + high) / 2
        density, below = math.exp(-(spare**2) / 2) / math.sqrt(2 * math.pi), math.erfc(-spare / math.sqrt(2)) / 2
        late = math.exp(-spare * root * wait_s / service_s) / (1 + spare * below / density)
        low, high = (spare, high) if late > risk else (low, spare)
    # The second term corrects the formula for small loads.
    return busy + high * root + high**2 / 6


@dataclass(slots=True)
class Demand:
    # For each recent second, newest first: the slots that would have been busy had no request waited.
    offered: list[float] = field(default_factory=list)
    # Until the requests that waited have left: twice as long as they waited, or two requests' time at most.
    disturbed_s: float = 0.0

    def slots_for(self, arrivals: float, in_flight: float, room: float, service_s: float, wait_s: float) -> float:
        """Take in one second. Returns the fewest slots with which its requests would have waited at most `wait_s`."""
        busy = in_flight
        self.disturbed_s = max(self.disturbed_s - 1, 0)
        if in_flight > room:
            self.disturbed_s = min(self.disturbed_s + 3, 2 * service_s + 1)
        if self.disturbed_s:
            # Some requests have waited, so the count says more about the pods than about the load.
            kept = math.exp(-1 / service_s)
            busy = min((self.offered or [0])[0] * kept + arrivals * service_s * (1 - kept), in_flight)
        self.offered = [busy, *self.offered[: LONGEST_BURST_S - 1]]
        # The work of a burst of any length, up to now, has to have begun `wait_s` after it.
        work, time_s, slots = busy * service_s, service_s + wait_s, 0.0
        for each in self.offered:
            work, time_s = work + each, time_s + 1
            if work > slots * time_s:
                slots = work / time_s
        return slots
