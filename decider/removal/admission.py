"""What the webhook answers when someone tries to remove a protected pod. The pod's annotations are enough."""

from enum import Enum

from decider.value import Value


class Attempt(Value, frozen=True):
    # False if the pod's ReplicaSet is deleting it.
    is_eviction: bool
    is_detached: bool
    recreates: bool
    cleared_until: float
    # Since when the pod has been held without a break, but no earlier than the first try.
    held_since: float


class Answer(Enum):
    ALLOW = "allow"
    # The operator's ceiling has ended the wait.
    GIVE_UP = "give up"
    REFUSE = "refuse"
    # Take the pod from its ReplicaSet, and answer that it has gone. A refusal would make the Revision unready.
    DETACH = "detach"


def admit(attempt: Attempt, ceiling_s: float, now: float) -> Answer:
    if now < attempt.cleared_until:
        return Answer.ALLOW
    if attempt.is_eviction:
        return Answer.GIVE_UP if now >= attempt.held_since + ceiling_s else Answer.REFUSE
    return Answer.REFUSE if attempt.recreates and not attempt.is_detached else Answer.DETACH
