"""The five steps of a scale-down: choose, cordon, drain, write and verify."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import takewhile

from decider.removal.victims import Candidate, removal_order, sure_to_go

# The ReplicaSet controller ranks from its own cache, which trails our writes.
SETTLE_S = 1.0
# How long a new, higher count waits for the ReplicaSet to act on the lower one.
RAISE_AFTER_S = 1.0
VERIFY_TIMEOUT_S = 10.0


class Step(StrEnum):
    STEADY = "Steady"
    READING = "ReadingPods"
    PLUGIN_FAILED = "PluginFailed"
    ROLLOUT = "RolloutInProgress"
    HELD = "PodsHeld"
    DRAINING = "Draining"
    WRITING = "WritingCosts"
    REMOVING = "RemovingPods"


@dataclass(frozen=True, slots=True)
class Situation:
    want: int
    replicas: int
    pods: tuple[Candidate, ...]
    # The Deployment's status is for its present spec, and counts as many pods as we see.
    settled: bool
    # Holds and costs rest on readings that began no earlier than this.
    read_at: float
    plugin_failed: bool = False
    drain_timeout_s: float = 300.0
    max_hold_s: float | None = None


@dataclass(frozen=True, slots=True)
class Removal:
    """A lower count that has been sent, and whose effect has not been seen."""

    at: float
    replicas: int
    victims: frozenset[str]
    names: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Descent:
    """What is remembered from one plan to the next. The mappings give a time for each pod UID."""

    began_at: float | None = None
    cordons: Mapping[str, float] = field(default_factory=dict)
    held_since: Mapping[str, float] = field(default_factory=dict)
    marks_steady_since: float | None = None
    removal: Removal | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """To be carried out in order: fence, cordons, marks, count."""

    step: Step
    descent: Descent
    # Touch the Deployment, so that a lower count that is still on its way fails.
    fence: bool = False
    # The pods that should carry our deletion cost.
    marks: frozenset[str] = frozenset()
    replicas: int | None = None
    # Read the pods again, and ask the guards, once this time has come.
    read_after: float | None = None
    recheck_at: float | None = None
    # The pods that should go and are held, and those whose holds `max-hold` has ended.
    held: tuple[Candidate, ...] = ()
    overdue: tuple[Candidate, ...] = ()
    # Names of the pods that a finished removal took: as chosen, and not.
    removed: tuple[str, ...] = ()
    wrongly_removed: tuple[str, ...] = ()


def plan(descent: Descent, seen: Situation, now: float) -> Plan:
    present = {pod.uid for pod in seen.pods}
    removal = descent.removal
    if removal is None:
        return _plan(descent, seen, now)
    gone = removal.names.keys() - present
    if len(gone) < len(removal.victims) and not (seen.settled and now - removal.at >= VERIFY_TIMEOUT_S):
        may_raise = now - removal.at >= RAISE_AFTER_S
        return _await_replica_set(descent, seen, now, may_raise=may_raise)
    return replace(
        _plan(replace(descent, removal=None, marks_steady_since=None), seen, now),
        removed=tuple(sorted(removal.names[uid] for uid in gone & removal.victims)),
        wrongly_removed=tuple(sorted(removal.names[uid] for uid in gone - removal.victims)),
    )


def _plan(descent: Descent, seen: Situation, now: float) -> Plan:
    rolling = len({pod.replica_set for pod in seen.pods}) > 1
    if len(seen.pods) > seen.replicas and not (rolling and seen.replicas):
        return _await_replica_set(descent, seen, now, may_raise=True)
    if seen.want >= seen.replicas:
        return _abandon(Step.STEADY, seen, replicas=seen.want if seen.want > seen.replicas else None)
    if seen.plugin_failed:
        return _abandon(Step.PLUGIN_FAILED, seen)
    if rolling and seen.want:
        # Costs are compared only within one ReplicaSet, so nothing steers which of two shrinks.
        return _abandon(Step.ROLLOUT, seen)
    if seen.want >= len(seen.pods):
        return _abandon(Step.STEADY, seen, replicas=seen.want if seen.settled else None)
    began_at = now if descent.began_at is None else descent.began_at
    if seen.read_at < began_at and not descent.cordons:
        return Plan(Step.READING, replace(descent, began_at=began_at), fence=bool(_marked(seen)), read_after=began_at)
    return _descend(replace(descent, began_at=began_at), seen, now, all_at_once=rolling)


def _descend(descent: Descent, seen: Situation, now: float, *, all_at_once: bool) -> Plan:
    limit = seen.max_hold_s
    ends = {uid: since + limit for uid, since in descent.held_since.items()} if limit is not None else {}
    overdue = {pod.uid: pod for pod in seen.pods if pod.hold and now >= ends.get(pod.uid, now + 1)}
    pods = [replace(pod, hold=None) if pod.uid in overdue else pod for pod in seen.pods]

    surplus = removal_order(pods, descent.cordons)[: len(pods) - seen.want]
    # Pods behind a pinned one could not go before it, so they keep serving.
    victims = list(takewhile(lambda pod: not pod.pinned, surplus))
    cordons = {pod.uid: descent.cordons.get(pod.uid, now) for pod in victims}
    held_since = {
        pod.uid: descent.held_since.get(pod.uid, pod.held_since or now)
        for pod in surplus
        if pod.hold or pod.uid in overdue
    }
    drain_ends = {uid: since + seen.drain_timeout_s for uid, since in cordons.items()}
    removable = {pod.uid for pod in victims if not pod.hold and (pod.drained or now >= drain_ends[pod.uid])}

    marked = _marked(seen)
    # Pods that drain later wait for the next round; adding them would restart the settling time again and again.
    marks = sure_to_go(pods, removable & marked) or sure_to_go(pods, removable)
    if all_at_once:
        marks = frozenset(removable if len(removable) == len(pods) else ())
    steady_since = None
    if marks and marks == marked:
        steady_since = now if descent.marks_steady_since is None else descent.marks_steady_since

    held = tuple(pod for pod in surplus if pod.hold)
    # A hold that was taken over may be past its end already.
    fresh_ends = (
        max(since + limit, now + 0.01) for uid, since in held_since.items() if limit is not None and uid not in overdue
    )
    timers = [*drain_ends.values(), *fresh_ends]
    waiting = Plan(
        step=Step.WRITING if marks else Step.HELD if held else Step.DRAINING,
        descent=Descent(descent.began_at, cordons, held_since, steady_since),
        fence=bool(marked - marks),
        marks=marks,
        recheck_at=min((at for at in timers if at > now), default=None),
        held=held,
        overdue=tuple(overdue[pod.uid] for pod in surplus if pod.uid in overdue),
    )
    if steady_since is None:
        return waiting
    if seen.read_at < steady_since + SETTLE_S:
        return replace(waiting, read_after=steady_since + SETTLE_S)
    if not seen.settled:
        return waiting
    removal = Removal(now, len(pods) - len(marks), marks, {pod.uid: pod.name for pod in pods})
    return replace(
        waiting,
        step=Step.REMOVING,
        descent=replace(waiting.descent, removal=removal),
        replicas=removal.replicas,
        recheck_at=now + RAISE_AFTER_S,
    )


def _await_replica_set(descent: Descent, seen: Situation, now: float, *, may_raise: bool) -> Plan:
    """The ReplicaSet is about to remove pods, so cordons and costs stay as they are."""
    replicas = seen.want if may_raise and seen.want > seen.replicas else None
    return Plan(Step.REMOVING, descent, marks=_marked(seen), replicas=replicas, recheck_at=now + RAISE_AFTER_S / 2)


def _abandon(step: Step, seen: Situation, replicas: int | None = None) -> Plan:
    return Plan(step, Descent(), fence=bool(_marked(seen)), replicas=replicas)


def _marked(seen: Situation) -> frozenset[str]:
    return frozenset(pod.uid for pod in seen.pods if pod.marked)
