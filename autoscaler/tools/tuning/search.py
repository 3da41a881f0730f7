"""Chooses settings on the first two thirds of a trace, and measures them on the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from autoscaler.policy.settings.keys import POLICY_KEY, PROFILE_KEY
from autoscaler.tools.replay.policies import Recipe
from autoscaler.tools.replay.revision import ReplayError
from autoscaler.tools.replay.rounds import Run
from autoscaler.tools.replay.runner import replay_runs
from autoscaler.tools.replay.scenario import Scenario, Tally
from autoscaler.tools.traces.trace import DAY_S, Trace
from autoscaler.tools.tuning.advice import Advice, Verdict
from autoscaler.tools.tuning.aim import Aim
from autoscaler.tools.tuning.candidates import ROUNDS, Case
from autoscaler.tools.tuning.current import Changes, Current

# The start of the search's part is not scored, since a forecast is still learning then.
WARM_UP_SHARE = 0.25
FEWEST_ACTIVE_MINUTES = 6
# Smaller gains are within what another week's traffic would change.
LEAST_GAIN_TO_CHANGE, LEAST_GAIN_TO_PREFER = 0.05, 0.01
# Where no setting is acceptable, a dearer one has to come this much closer.
LEAST_GAIN_IN_EXCESS = 0.2
# Each Service keeps the figures of all its candidates until its round ends.
SERVICES_AT_ONCE = 500
# Rough shares of the time: each round, and then the measuring.
_SHARES = (0.42, 0.12, 0.04, 0.03, 0.02, 0.01, 0.01, 0.01, 0.34)


def held_out_from(trace: Trace) -> float:
    return round(trace.span_s * 2 / 3)


def tune(
    trace: Trace,
    currents: Sequence[Current],
    aim: Aim,
    scenario: Scenario,
    progress: Callable[[float], None] = lambda share: None,
) -> list[Advice]:
    """`currents` has one for each Service."""
    advice: list[Advice] = []
    for first in range(0, len(currents), SERVICES_AT_ONCE):
        part = slice(first, first + SERVICES_AT_ONCE)
        stages = _stages(progress, first / len(currents), len(currents[part]) / len(currents))
        advice += _tune(replace(trace, services=trace.services[part]), currents[part], aim, scenario, stages)
    return advice


def _stages(progress: Callable[[float], None], done: float, size: float) -> Iterator[Callable[[float], None]]:
    def report(stage: int, share: float) -> None:
        progress(done + size * (sum(_SHARES[:stage]) + share * _SHARES[stage]))

    return (partial(report, stage) for stage in range(len(_SHARES)))


def _tune(
    trace: Trace, currents: Sequence[Current], aim: Aim, scenario: Scenario, stages: Iterator[Callable[[float], None]]
) -> Iterator[Advice]:
    searched = trace.before(held_out_from(trace))
    scoring = replace(scenario, warm_up_s=searched.span_s * WARM_UP_SHARE)
    searches = [
        _Search(Case(service, searched.span_s, current, aim, scoring))
        for service, current in zip(searched.services, currents, strict=True)
    ]
    for number in range(len(ROUNDS)):
        trials = [(place, *trial) for place, search in enumerate(searches) for trial in search.trials(number)]
        tallies = replay_runs(searched, [Run(place, recipe) for place, _, recipe in trials], scoring, next(stages))
        for (place, changes, _), tally in zip(trials, tallies, strict=True):
            searches[place].consider(changes, tally)

    # The measuring replays from the very start, so that a forecast has learned as much as it would have.
    chosen = [search.chosen() for search in searches]
    runs = [Run(place, current.recipe) for place, current in enumerate(currents)]
    runs += (Run(place, recipe) for place, recipe in enumerate(chosen) if recipe)
    tallies = replay_runs(trace, runs, replace(scenario, warm_up_s=searched.span_s), next(stages))
    afters = iter(tallies[len(currents) :])
    for search, recipe, before in zip(searches, chosen, tallies, strict=False):
        case, after = search.case, next(afters) if recipe else before
        verdict = Verdict.CHANGE if recipe else search.verdict_if_unchanged
        yield Advice(case.service.name, verdict, case.current, recipe or case.current.recipe, before, after, aim)


@dataclass
class _Search:
    """The search for one Service's settings."""

    case: Case
    before: Tally | None = None
    best: Changes = field(default_factory=dict)
    best_tally: Tally = field(default_factory=Tally)
    tried: set[tuple[object, ...]] = field(default_factory=set)

    def __post_init__(self) -> None:
        service = self.case.service
        rows = service.active_minutes / max(service.interval_s / 60, 1)
        self.verdict_if_unchanged = Verdict.TOO_LITTLE_DATA if rows < FEWEST_ACTIVE_MINUTES else Verdict.KEEP
        if self.case.current.obstacle:
            self.verdict_if_unchanged = Verdict.NOT_TUNED

    def trials(self, number: int) -> Iterator[tuple[Changes | None, Recipe]]:
        """The trials of one round. None stands for the current settings."""
        current = self.case.current
        if self.verdict_if_unchanged is Verdict.KEEP:
            candidates = list(ROUNDS[number](self.case, self.best, self.best_tally))
        elif number == 0 and self._is_unused():
            candidates = [{"min-scale": "0"}]
        else:
            return
        if number == 0:
            self.tried.add(_effect(current.recipe))
            yield None, current.recipe
        for changes in candidates:
            try:
                effect = _effect(recipe := current.changed(changes))
            except ReplayError:
                # The candidate contradicts a setting that is kept, such as max-scale.
                continue
            if effect not in self.tried:
                self.tried.add(effect)
                yield changes, recipe

    def consider(self, changes: Changes | None, tally: Tally) -> None:
        if changes is None:
            self.before = self.best_tally = tally
        elif self._is_better(tally, self.best_tally, LEAST_GAIN_TO_PREFER):
            self.best, self.best_tally = changes, tally

    def chosen(self) -> Recipe | None:
        if not (self.before and self._is_better(self.best_tally, self.before, LEAST_GAIN_TO_CHANGE)):
            return None
        changes, current = dict(self.best), self.case.current
        effect = _effect(current.changed(changes))
        for key in self.best.keys() - {PROFILE_KEY}:
            without = {other: value for other, value in changes.items() if other != key}
            changes = without if _effect(current.changed(without)) == effect else changes
        return current.changed(changes)

    def _is_unused(self) -> bool:
        """Pods are kept for the Service, which has had hardly a request in a day or more."""
        case = self.case
        known_s = case.span_s - sum(end - start for start, end in case.service.gaps)
        return not case.current.obstacle and known_s >= DAY_S and case.current.recipe.settings().spec.min_scale > 0

    def _is_better(self, one: Tally, other: Tally, gain: float) -> bool:
        aim, before = self.case.aim, self.before or other
        excess, others = (aim.excess(each, before, self.case.scenario.start_s) for each in (one, other))
        if abs(excess - others) > LEAST_GAIN_IN_EXCESS * others:
            return excess < others
        return aim.cost(one) + aim.luck(one, other) < (1 - gain) * aim.cost(other)


def _effect(recipe: Recipe) -> tuple[object, ...]:
    """Equal for recipes that replay alike."""
    annotations = recipe.annotations
    return recipe.settings().spec, annotations.get(PROFILE_KEY, "default"), annotations.get(POLICY_KEY)
