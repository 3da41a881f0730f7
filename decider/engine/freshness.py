"""Whether a reading or a plugin's answer can be relied on."""

from collections.abc import Iterable

from decider.engine.config import PolicyEntry
from decider.engine.observation import Answer, Observation
from decider.removal.sequence import FRESH_S
from decider.removal.workload import PodState

NOT_READ_YET = "has not been read yet"
# A worker's call is cut off after this long. The call can wait for a free worker first.
CALL_DEADLINE_S = 2
# An answer that takes longer than this leaves too little of FRESH_S to act on it.
LATE_ANSWER_S = 5


def metrics_problem(pod: PodState, now: float) -> str | None:
    """Why a pod's own metrics are not known."""
    if pod.metrics_failure:
        return pod.metrics_failure
    if pod.metrics_at is None:
        return NOT_READ_YET
    return f"was last read over {FRESH_S:g}s ago" if now - pod.metrics_at > FRESH_S else None


def unreadable_pods(pods: Iterable[PodState], now: float) -> dict[str, str]:
    """The pods that may be working and whose metrics are not known, by UID."""
    return {pod.uid: why for pod in pods if pod.started and (why := metrics_problem(pod, now))}


def read_at(observation: Observation, now: float) -> float | None:
    """When the oldest of the readings that plugins would see now began. None while some reading is missing."""
    if not observation.has_all_readings:
        return None
    oldest = now
    if observation.config.acts_on_metrics:
        scraped_at = [pod.metrics_at for pod in observation.workload.all_pods if pod.started]
        if None in scraped_at:
            return None
        oldest = min((at for at in scraped_at if at is not None), default=now)
    return oldest if observation.signals_read_at is None else min(oldest, observation.signals_read_at)


def failure_of(answer: Answer, now: float) -> str | None:
    if answer.failure:
        return answer.failure
    asked_at, answered_at = answer.asked_at, answer.answered_at
    late = (asked_at is not None and answered_at is not None and answered_at - asked_at > LATE_ANSWER_S) or (
        answer.pending_since is not None and now - answer.pending_since > LATE_ANSWER_S
    )
    return f"answers over {LATE_ANSWER_S}s after it is asked, since its workers are busy" if late else None


def is_unsure(entry: PolicyEntry, answer: Answer, now: float) -> bool:
    """Whether a recommender has failed, has never answered, or has no recent answer."""
    if answer.failure or answer.asked_at is None:
        return True
    if not entry.remote:
        return False
    overdue = answer.pending_since is not None and now - answer.pending_since > CALL_DEADLINE_S
    return overdue or now - answer.asked_at > FRESH_S or failure_of(answer, now) is not None
