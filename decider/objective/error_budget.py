"""The correction by what was observed: more risk while fewer requests are late than may be, and less otherwise."""

from dataclasses import dataclass

# The part of the allowed share of late requests that is spent. The rest is for what cannot be foreseen.
SPENT = 0.7
# In start times of traffic, which is what one surprise costs: the most that can be owed, and saved.
MOST_OWED, MOST_SAVED = 2.0, 3.0
# The factor on the risk for each start time that is owed or saved.
GAIN = 3.0
HIGHEST_RISK = 0.5


@dataclass(slots=True)
class ErrorBudget:
    saved: float = 0.0

    def observe(self, requests: float, late: float, allowed: float, requests_a_lead: float) -> None:
        saved = self.saved + (SPENT * allowed * requests - late) / max(requests_a_lead, 1)
        self.saved = min(max(saved, -MOST_OWED), MOST_SAVED)

    def risk(self, allowed: float) -> float:
        """The share of requests that the next count may make late."""
        return float(min(SPENT * allowed * GAIN**self.saved, HIGHEST_RISK))

    def exposure(self) -> float:
        """1 until enough is saved to pay for one surprise, falling to 0 once it would pay for two."""
        return min(max(2 - self.saved, 0), 1)
