"""One revision's plugins, and what they say together."""

import math
from collections.abc import Callable, Iterator

from autoscaler.plugins.seat import Question, Seat
from autoscaler.settings.policy import Policy
from decider.plugins.combine import Advice, Hold, combine_costs, combine_holds, combine_recommendations
from decider.plugins.kinds import Kind, Recommendation


class Panel:
    __slots__ = ("_on_answer", "advises", "seats")

    def __init__(self, on_answer: Callable[[], None]) -> None:
        self._on_answer = on_answer
        self.seats: list[Seat] = []
        # Whether any recommender has to be called.
        self.advises = False

    def seat(self, policy: Policy) -> None:
        """Take up a policy. Entries that it shares with the one before keep their state."""
        spare, self.seats = self.seats, []
        for entry in policy.entries:
            if not entry.in_table:
                kept = next((seat for seat in spare if seat.entry == entry), None)
                self.seats.append(spare.pop(spare.index(kept)) if kept else Seat(entry, self._on_answer))
        self.advises = any(self._of(Kind.RECOMMENDER))

    def recommend(self, question: Question) -> Advice:
        seats = self._consulted(Kind.RECOMMENDER, question)
        advice = combine_recommendations(seat.answer for seat in seats)
        return advice._replace(hold=advice.hold or any(seat.is_unsure(question.now) for seat in seats))

    def holds(self, question: Question) -> dict[str, Hold]:
        seats = self._consulted(Kind.GUARD, question)
        return combine_holds(((seat.entry.plugin.name, seat.answer or {}) for seat in seats), question.fleet.pods)

    def costs(self, question: Question) -> dict[str, float]:
        seats = self._consulted(Kind.SCORER, question)
        return combine_costs(((seat.entry.weight, seat.answer or {}) for seat in seats), question.fleet.pods)

    def read_at(self) -> float:
        """When the oldest of the readings behind the holds and costs began."""
        return min(seat.read_at for seat in self._acting() if seat.entry.plugin.kind is not Kind.RECOMMENDER)

    def advice_lasts_s(self) -> float:
        """How long the recommenders' answers stand while the revision has no pods and no requests."""
        return min(
            (seat.answer.valid_for_s if seat.answer else 0 for seat in self._of(Kind.RECOMMENDER)), default=math.inf
        )

    def failed(self) -> list[Seat]:
        return [seat for seat in self._acting() if seat.failure]

    def doubts(self) -> list[str]:
        """Why recommenders that did answer forbid a lower count."""
        return self._reasons(lambda answer: answer.hold)

    def reasons_for(self, pods: int) -> list[str]:
        return self._reasons(lambda answer: answer.pods >= pods)

    def _reasons(self, matches: Callable[[Recommendation], bool]) -> list[str]:
        seats = (seat for seat in self._acting() if isinstance(seat.answer, Recommendation) and matches(seat.answer))
        return [f"{seat.entry.plugin.name}: {seat.answer.reason}" for seat in seats]

    def _consulted(self, kind: Kind, question: Question) -> list[Seat]:
        """Ask all of one kind, and return those whose answers count."""
        for seat in self._of(kind):
            seat.consult(question)
        return [seat for seat in self._of(kind) if not seat.entry.shadow]

    def _acting(self) -> Iterator[Seat]:
        return (seat for seat in self.seats if not seat.entry.shadow)

    def _of(self, kind: Kind) -> Iterator[Seat]:
        return (seat for seat in self.seats if seat.entry.plugin.kind is kind)
