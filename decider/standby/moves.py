"""One pod's way to standby and back: its next write or call, from what the pod shows.

The annotation is written first and removed last, so whoever holds the revision next can wake the pod.
"""

from collections.abc import Mapping

from decider.removal.drain_calls import LATE_CALL_S, LONGEST_RETRY_S, RETRY_S
from decider.removal.standby_facts import Move, StandbyFacts
from decider.value import Value, replace


class Journey(Value, frozen=True):
    """What is remembered of a pod's moves."""

    # Once a pod begins to wake, it goes on until its annotation has gone.
    waking_since: float | None = None
    # The calls that have been made, and a shrink that was refused.
    done: frozenset[Move] = frozenset()
    # Until then, a call to sleep that got no answer, or an earlier controller's, may still arrive.
    late_until: float = 0.0
    next_at: float = 0.0
    # The time of the last result that was taken in.
    result_at: float | None = None
    conflicts: int = 0
    failures: int = 0
    failure: str | None = None
    failed_move: Move | None = None


def after_result(journey: Journey | None, facts: StandbyFacts, now: float) -> Journey:
    result = facts.last_move
    if journey is None:
        journey = Journey(result_at=result.at if result else None)
        if facts.is_marked and not facts.is_settled:
            # Someone else has left the pod half-way, and may have sent its call to sleep or the removal of its
            # annotation. Putting it to sleep now could leave it asleep with no annotation.
            return replace(journey, waking_since=now, late_until=now + LATE_CALL_S)
        return journey
    if result is None or result.at == journey.result_at:
        return journey
    move, journey = result.move, replace(journey, result_at=result.at, next_at=0.0)
    if result.conflict:
        # The cache is behind, mostly by a moment.
        pause_s = RETRY_S / 50 * 2 ** min(journey.conflicts, 4)
        return replace(journey, next_at=result.at + pause_s, conflicts=journey.conflicts + 1)
    if not result.failure:
        done = journey.done | {move} if move in (Move.SLEEP, Move.WAKE) else journey.done
        mended = {"failure": None, "failed_move": None} if move is journey.failed_move else {}
        return replace(journey, done=done, failures=0, conflicts=0, **mended)
    journey = replace(journey, failure=result.failure, failed_move=move, failures=journey.failures + 1)
    if move is Move.SLEEP or (move is Move.SHRINK and not result.may_arrive_late):
        # The pod goes on standby all the same, and only saves less.
        late_until = result.at + LATE_CALL_S if result.may_arrive_late else journey.late_until
        return replace(journey, done=journey.done | {move}, late_until=late_until)
    return replace(journey, next_at=result.at + min(RETRY_S * 2 ** min(journey.failures - 3, 5), LONGEST_RETRY_S))


def towards_standby(journey: Journey, facts: StandbyFacts, *, has_sleep_call: bool, now: float) -> Move | None:
    """For a pod that is drained and idle, or has settled."""
    if not facts.is_marked:
        return Move.MARK
    if has_sleep_call and not facts.is_settled and Move.SLEEP not in journey.done:
        return Move.SLEEP
    if not facts.is_shrunk and Move.SHRINK not in journey.done:
        return Move.SHRINK
    return None if facts.is_settled or now < journey.late_until else Move.SETTLE


def towards_waking(journey: Journey, facts: StandbyFacts, *, may_stay_throttled: bool, now: float) -> Move | None:
    if not facts.is_restored:
        return Move.GROW
    if now < journey.late_until or (facts.is_throttled and not may_stay_throttled):
        return None
    return Move.WAKE if facts.has_wake_call and Move.WAKE not in journey.done else Move.UNMARK


def begin_waking(journey: Journey, now: float) -> Journey:
    if journey.waking_since is not None:
        return journey
    return Journey(waking_since=now, late_until=journey.late_until, result_at=journey.result_at)


def start(journey: Journey, facts: StandbyFacts, move: Move | None, now: float) -> tuple[Journey, Move | None]:
    """A pod makes one move at a time. A move that brings no result is made again."""
    if move is None or facts.move_under_way or now < journey.next_at:
        return journey, None
    return replace(journey, next_at=now + RETRY_S), move


def next_look(journey: Journey, now: float) -> float:
    return min((at for at in (journey.next_at, journey.late_until) if now < at < now + RETRY_S), default=now + RETRY_S)


def wake_all(
    before: Mapping[str, Journey], pods: Mapping[str, StandbyFacts], now: float
) -> tuple[dict[str, Journey], dict[str, Move]]:
    """For pods that are no longer podtide's, and so get no step."""
    journeys, moves = {}, {}
    for uid, facts in pods.items():
        if facts.is_marked:
            journey = begin_waking(after_result(before.get(uid), facts, now), now)
            move = towards_waking(journey, facts, may_stay_throttled=True, now=now)
            journeys[uid], move = start(journey, facts, move, now)
            if move:
                moves[uid] = move
    return journeys, moves
