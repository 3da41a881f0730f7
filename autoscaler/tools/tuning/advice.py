"""What `tune` concludes for one Service, and for all together."""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from autoscaler.kube.podautoscalers import CLASS_KEY
from autoscaler.policy.settings.keys import KNATIVE, POLICY_KEY, PROFILE_KEY
from autoscaler.tools.replay.policies import Recipe
from autoscaler.tools.replay.scenario import Tally
from autoscaler.tools.replay.summary import Outcome
from autoscaler.tools.tuning.aim import Aim
from autoscaler.tools.tuning.candidates import standby_period
from autoscaler.tools.tuning.current import Current
from decider.standby.reserve import StandbyPolicy
from decider.text import counted


class Verdict(StrEnum):
    CHANGE = "change"
    KEEP = "change nothing"
    TOO_LITTLE_DATA = "too little data"
    NOT_TUNED = "not tuned"


class Advice(NamedTuple):
    service: str
    verdict: Verdict
    current: Current
    recipe: Recipe
    # Both tallies cover the trace's last third.
    before: Tally
    after: Tally
    aim: Aim

    @property
    def annotations(self) -> Mapping[str, str]:
        """All annotations that bear on scaling, so that they can replace the Service's or be added to them."""
        return self.recipe.annotations if self.verdict is Verdict.CHANGE else {}

    @property
    def saved(self) -> float:
        return self.aim.cost(self.before) - self.aim.cost(self.after)

    @property
    def added_standby(self) -> StandbyPolicy | None:
        if POLICY_KEY not in self.annotations or self.current.recipe.settings().policy.standby:
            return None
        return self.recipe.settings().policy.standby

    def summary(self) -> str:
        if self.verdict is not Verdict.CHANGE:
            return self.verdict.value
        had, policy = self.current.recipe.annotations, self.annotations.get(POLICY_KEY, "")
        name = self.recipe.name
        if not self.current.has_own_policy and policy:
            price = re.search(r"cold-start-price: ([^}]+)", policy)
            name = f"predictive, price {price[1]}" if price else "latency" if "use: latency" in policy else "default"
        changed = [
            f"{key.removeprefix(KNATIVE).replace('scale-to-zero-pod-retention-period', 'retention')} {value}"
            for key, value in self.annotations.items()
            if had.get(key) != value and key not in (CLASS_KEY, PROFILE_KEY, POLICY_KEY)
        ]
        if standby := self.added_standby:
            changed.append(
                f"{counted(standby.pods, 'standby pod')} for {standby_period(standby.for_s)}".replace("for a", "a")
            )
        return ", ".join((name, *changed))

    def notes(self) -> Iterator[str]:
        if self.current.obstacle:
            yield f"{self.current.obstacle}. Its figures are for kpa with defaults."
        if not self.aim.is_met(self.after):
            yield "It misses the objective in the last third."
        if self.verdict is not Verdict.CHANGE:
            return
        if not self.before.requests:
            yield "It had no requests in the last third, so this is untested."
        elif self.saved < 0 and self.aim.is_met(self.before):
            yield "This did better in the first two thirds and worse in the last, so its traffic may be changing."
        had, has = (each.settings().spec.min_scale for each in (self.current.recipe, self.recipe))
        if has < had:
            yield f"min-scale was {had}. Keep that if it is there for availability, or for work that is no request."

    def as_json(self) -> dict[str, Any]:
        return {
            "function": self.service,
            "annotations": dict(self.annotations),
            "before": Outcome(self.current.recipe.name, self.before).figures(),
            "after": Outcome(self.recipe.name, self.after).figures(),
            "verdict": self.verdict,
            "notes": list(self.notes()),
        }


def totals(advice: Sequence[Advice]) -> tuple[Tally, Tally]:
    """The sums of the tallies before, and of those after."""
    return sum((each.before for each in advice), Tally()), sum((each.after for each in advice), Tally())
