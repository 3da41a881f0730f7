"""A policy: the plugins that decide for a revision, and what is scraped for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from autoscaler.kube.removals import DrainHook
from autoscaler.kube.sizing import Sizing
from autoscaler.policy.plugins.catalog import built_in_plugins
from autoscaler.policy.plugins.entry import Entry
from autoscaler.policy.settings.budget_claims import BudgetClaim
from autoscaler.policy.settings.faults import Fault
from autoscaler.policy.settings.signals import Signal
from decider.counting.spec import Spec
from decider.objective.units import UNITS_S, unit_in_name
from decider.plugins.kinds import Kind
from decider.standby.reserve import StandbyPolicy

GRACE_KEY = "finishes-in-grace-period"
ADD_A_GUARD = (
    "add a guard on its running jobs, as the profile 'worker' does for an app that uses podtide-app; "
    f"or, only if the app finishes or returns every job within its grace period, set '{GRACE_KEY}: true'"
)


@dataclass(frozen=True, slots=True)
class Scrape:
    """Where a pod serves its metrics."""

    # None means the app's port.
    port: int | None = None
    path: str = "/metrics"


@dataclass(frozen=True)
class Policy:
    recommenders: tuple[Entry, ...] = ()
    guards: tuple[Entry, ...] = ()
    scorers: tuple[Entry, ...] = ()
    scrape: Scrape | None = None
    max_hold_s: float | None = None
    size: Sizing | None = None
    drain: DrainHook | None = None
    standby: StandbyPolicy | None = None
    signals: Mapping[str, Signal] = field(default_factory=dict)
    budget: BudgetClaim | None = None
    # The author's word that SIGTERM loses no job.
    finishes_in_grace_period: bool = False
    # What is wrong with a profile as the operator wrote it.
    faults: tuple[Fault, ...] = field(default=(), compare=False)

    def applied_to(self, spec: Spec) -> Spec:
        # Only the activator can read job sizes and time requests, so it has to stay in the request path.
        return replace(spec, target_burst_capacity=-1) if self.size or "latency" in self.acting.reads else spec

    @property
    def own_calls(self) -> tuple[tuple[int, str], ...]:
        """The port and path of each call that only podtide may make to a pod."""
        hooks = (self.drain, self.standby.sleep, self.standby.wake) if self.standby else (self.drain,)
        return tuple((hook.port, hook.path) for hook in hooks if hook)

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        return (*self.recommenders, *self.guards, Entry(built_in_plugins()["do-not-remove"]), *self.scorers)

    @cached_property
    def reads(self) -> frozenset[str]:
        return frozenset(need for entry in self.entries for need in entry.plugin.reads)

    @cached_property
    def named_metrics(self) -> frozenset[str]:
        return frozenset(name for entry in self.entries for name in entry.metrics)

    @cached_property
    def stated_units(self) -> Mapping[str, str | None]:
        """For each histogram that the recommender `latency` reads: its `unit`, or else the one in the name."""
        entries = [each for each in self.recommenders if each.plugin is built_in_plugins()["latency"]]
        named = {name: unit_in_name(name) for each in entries for name in each.metrics}
        return named | {name: unit for each in entries for name in each.metrics if (unit := each.options.get("unit"))}

    @cached_property
    def units_s(self) -> Mapping[str, float]:
        """For each named metric: the seconds in its unit, should it be a histogram of latency."""
        units = {name: self.stated_units.get(name) or unit_in_name(name) for name in self.named_metrics}
        return {name: UNITS_S[unit or "seconds"] for name, unit in units.items()}

    @cached_property
    def scraped(self) -> Scrape | None:
        """What to scrape. Naming a metric is enough to ask for it."""
        return self.scrape or (Scrape() if self.named_metrics else None)

    @cached_property
    def acting(self) -> "Policy":
        """The policy without its shadow entries. Whatever affects requests or counts has to follow from this alone."""
        recommenders, guards, scorers = (
            tuple(entry for entry in entries if not entry.shadow)
            for entries in (self.recommenders, self.guards, self.scorers)
        )
        return replace(self, recommenders=recommenders, guards=guards, scorers=scorers)

    @property
    def overlooks_jobs(self) -> bool:
        """Whether a pod could be removed in the middle of a job that it has fetched."""
        return not self.finishes_in_grace_period and all(entry.plugin.name == "min-age" for entry in self.acting.guards)

    @property
    def drains_unguarded(self) -> bool:
        """`drain` shows that the app fetches jobs, and nothing tells when the last one has ended."""
        return self.drain is not None and self.overlooks_jobs

    @cached_property
    def required_metrics(self) -> frozenset[str] | None:
        """The metrics that acting entries read; None means all. A scrape succeeds if it can read these."""
        return _metrics_of(self.acting.entries) if self.acting.scraped else frozenset()

    @cached_property
    def acts_on_metrics(self) -> bool:
        """Whether a pod that cannot be scraped has to be held."""
        return self.required_metrics != frozenset()

    @cached_property
    def guards_read_metrics(self) -> bool:
        return self.acting.scraped is not None and _metrics_of(self.acting.guards) != frozenset()

    @cached_property
    def metrics_to_keep(self) -> frozenset[str] | None:
        """The metrics that any entry reads, shadow entries included; None means all."""
        if self.scraped and not self.acting.scraped:
            return _metrics_of([entry for entry in self.entries if entry.shadow])
        return _metrics_of(self.entries)

    @cached_property
    def required_signals(self) -> frozenset[str]:
        """The signals that acting entries read. While such a signal has no value, the count may not fall."""
        return self._signals_of(self.acting.entries)

    @cached_property
    def signals_for_removal(self) -> frozenset[str]:
        """The signals that acting guards and scorers read. A pod goes only on readings from after its drain."""
        return self._signals_of((*self.acting.guards, *self.acting.scorers))

    def _signals_of(self, entries: Sequence[Entry]) -> frozenset[str]:
        names = (self.signals if entry.signals is None else entry.signals for entry in entries)
        return frozenset().union(*names) if self.signals else frozenset()


def _metrics_of(entries: Sequence[Entry]) -> frozenset[str] | None:
    """None, for all metrics, if some plugin does not declare which ones it reads."""
    if any(entry.plugin.metrics is None for entry in entries):
        return None
    return frozenset(name for entry in entries for name in entry.metrics)


LISTS = {"recommenders": Kind.RECOMMENDER, "guards": Kind.GUARD, "scorers": Kind.SCORER}
