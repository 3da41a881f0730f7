"""The guards' and scorers' answers as one hold and one cost for each pod. Plugins name pods, and these give UIDs."""

from collections.abc import Mapping

from decider.engine.freshness import failure_of, unreadable_pods
from decider.engine.observation import Observation
from decider.plugins.answers import Holds
from decider.plugins.combine import Hold, combine_costs, combine_holds
from decider.plugins.kinds import Doubt, HoldAll, Pin
from decider.removal.workload import EMPTY


def holds_of(observation: Observation, now: float) -> Mapping[str, Hold]:
    config = observation.config
    if not (config.guards or config.acts_on_metrics or config.drain_hook):
        return EMPTY
    pods = observation.workload.all_pods
    acting = (place for place in config.guards if not config.entries[place].shadow)
    answers = ((config.entries[place].name, _answer(observation, place)) for place in acting)
    by_name = combine_holds(answers, ((pod.name, pod.started or pod.may_have_started) for pod in pods))
    holds = {pod.uid: by_name[pod.name] for pod in pods if pod.name in by_name}
    doubts = unreadable_pods(pods, now) if config.acts_on_metrics else {}
    for pod in pods:
        if pod.started and pod.drain_failure and pod.uid not in holds:
            doubts.setdefault(pod.uid, f"has not acknowledged the drain call: it {pod.drain_failure}")
        elif pod.started and config.job_doubt:
            doubts.setdefault(pod.uid, config.job_doubt)
    for pod in pods:
        if pod.started and pod.unseen_work:
            doubts[pod.uid] = pod.unseen_work
    for uid, why in doubts.items():
        # The guards' own doubts about such a pod say nothing more.
        work = holds[uid] if uid in holds and not holds[uid].is_doubt else None
        holds[uid] = Hold(f"it {why}", is_doubt=True).joined(work)
    return holds


def _answer(observation: Observation, place: int) -> Holds:
    """A guard's answer, less what it says of pods that are not its to judge."""
    answer: Holds = observation.answers[place].value
    pods = observation.workload.all_pods
    if not answer or all(pod.guards is None or pod.guards.get(place) for pod in pods):
        return answer
    said = {pod.name: Pin(answer.reason) for pod in pods} if isinstance(answer, HoldAll) else answer
    judged = ((pod.name, pod.guards[place]) for pod in pods if pod.guards and place in pod.guards and pod.name in said)
    return {name: said[name] for name, may_doubt in judged if may_doubt or not isinstance(said[name], Doubt)}


def costs_of(observation: Observation) -> Mapping[str, float]:
    config = observation.config
    acting = ((config.entries[place], observation.answers[place]) for place in config.scorers)
    answers = ((entry.weight, answer.value or {}) for entry, answer in acting if not entry.shadow)
    costs = combine_costs(answers, [pod.name for pod in observation.workload.pods])
    for place in config.recommenders:
        value = observation.answers[place].value
        if value and value.remove_first in costs and not config.entries[place].shadow:
            # Below any score, since those start at 0.
            costs[value.remove_first] = -1
    return {pod.uid: costs[pod.name] for pod in observation.workload.pods}


def oldest_reading(observation: Observation, places: tuple[int, ...], read_at: float | None) -> float | None:
    """When the oldest of the readings behind these entries' answers began. None if one is missing."""
    for place in places:
        # A failed entry puts every pod in doubt instead.
        if not (observation.config.entries[place].shadow or observation.answers[place].failure):
            behind_answer = observation.answers[place].read_at
            if read_at is None or behind_answer is None:
                return None
            read_at = min(read_at, behind_answer)
    return read_at


def failed_entries(observation: Observation, now: float) -> list[int]:
    failed = []
    for place in observation.config.called:
        entry, answer = observation.config.entries[place], observation.answers[place]
        if (answer.failure or entry.remote) and not entry.shadow and failure_of(answer, now):
            failed.append(place)
    return failed
