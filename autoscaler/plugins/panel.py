"""One revision's plugins: their states, their latest answers and their failures."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from autoscaler.settings.policy import Entry, Policy
from decider.plugins.answers import ask, one_line
from decider.plugins.combine import Advice, Hold, combine_costs, combine_holds, combine_recommendations
from decider.plugins.kinds import Kind
from decider.plugins.snapshot import Fleet


class Seat:
    """One entry of a policy."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.state: Any = None
        self.answer: Any = None
        self.failure: str | None = None
        # When the readings behind the answer began.
        self.read_at = -math.inf

    def consult(self, fleet: Fleet, read_at: float) -> None:
        plugin = self.entry.plugin
        assert plugin.function
        try:
            self.answer, self.state = ask(
                plugin.function, plugin.kind, fleet, self.entry.options, self.state, stateful=plugin.stateful
            )
            self.failure = None
        except Exception as error:
            self.answer, self.failure = None, one_line(f"raised {error!r}")
        self.read_at = read_at


class Panel:
    __slots__ = ("_seats", "advises")

    def __init__(self) -> None:
        self._seats: list[Seat] = []
        # Whether any recommender has to be called.
        self.advises = False

    def seat(self, policy: Policy) -> None:
        """Take up a policy. Entries that it shares with the one before keep their state."""
        spare, self._seats = self._seats, []
        for entry in policy.entries:
            if not entry.in_table:
                kept = next((seat for seat in spare if seat.entry == entry), None)
                self._seats.append(spare.pop(spare.index(kept)) if kept else Seat(entry))
        self.advises = any(self._of(Kind.RECOMMENDER))

    def recommend(self, fleet: Fleet, read_at: float) -> Advice:
        seats = self._consulted(Kind.RECOMMENDER, fleet, read_at)
        advice = combine_recommendations(seat.answer for seat in seats)
        return advice._replace(hold=advice.hold or any(seat.failure for seat in seats))

    def holds(self, fleet: Fleet, read_at: float) -> dict[str, Hold]:
        seats = self._consulted(Kind.GUARD, fleet, read_at)
        return combine_holds(((seat.entry.plugin.name, seat.answer or {}) for seat in seats), fleet.pods)

    def costs(self, fleet: Fleet, read_at: float) -> dict[str, float]:
        seats = self._consulted(Kind.SCORER, fleet, read_at)
        return combine_costs(((seat.entry.weight, seat.answer or {}) for seat in seats), fleet.pods)

    def advice_lasts_s(self) -> float:
        """How long the recommenders' answers stand while the revision has no pods and no requests."""
        return min(
            (seat.answer.valid_for_s if seat.answer else 0 for seat in self._of(Kind.RECOMMENDER)), default=math.inf
        )

    def failures(self) -> Iterable[tuple[str, str]]:
        return ((seat.entry.plugin.name, seat.failure) for seat in self._seats if seat.failure)

    def _consulted(self, kind: Kind, fleet: Fleet, read_at: float) -> list[Seat]:
        seats = list(self._of(kind))
        for seat in seats:
            seat.consult(fleet, read_at)
        return seats

    def _of(self, kind: Kind) -> Iterator[Seat]:
        return (seat for seat in self._seats if seat.entry.plugin.kind is kind)
