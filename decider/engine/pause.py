"""While a revision is paused its count stays as it is found, whoever set it."""

from decider.counting.cause import Cause
from decider.counting.lifecycle import ACTIVATING, ACTIVE, INACTIVE, Lifecycle
from decider.counting.spec import Spec
from decider.engine.config import Config
from decider.value import Value, replace

PAUSED = Cause("paused", "it is paused, so podtide leaves the count alone")
UNREADABLE = Cause("hold", "no fewer while podtide.dev/paused cannot be read")
RESUMED = Cause("resumed", "no fewer for one stable window after a pause")


class Pause(Value, frozen=True):
    # The count to go back to, while podtide has added a pod to it: a replacement, or a fence.
    added_to: int | None = None
    ended_at: float | None = None
    # The count at the last step.
    found: int | None = None

    def count(self, replicas: int) -> int:
        return replicas - 1 if self.added_to == replicas - 1 else replicas

    def pods(self, replicas: int, detached: int) -> int:
        """The detached pods that were wanted stay too, until someone sets another count."""
        count = self.count(replicas)
        return count + detached if self.found in (None, count) else count


def next_pause(before: Pause | None, config: Config, now: float) -> Pause | None:
    """None from one stable window after the pause has ended."""
    if config.paused:
        return before if before and before.ended_at is None else Pause()
    if before is None:
        return None
    if before.ended_at is None:
        return Pause(ended_at=now)
    return before if now < before.ended_at + config.spec.stable_window_s else None


def after_plan(pause: Pause, replicas: int, written: int | None, *, detached_lost: int) -> Pause:
    """`written` is the count that this step asks for, if any. A detached pod's replacement stays in the count."""
    if written and detached_lost > 0:
        return Pause()
    count = pause.count(replicas)
    return Pause(count if max(replicas, written or 0) > count else None, found=count)


def pause_hold(pause: Pause | None, config: Config) -> Cause | None:
    """Why the count of a revision that is not paused may still not fall."""
    if config.count_kept:
        return config.count_kept
    if pause is None or pause.ended_at is None:
        return None
    # Traffic is often held away during a pause, so the windows may say little about the load to come.
    return replace(RESUMED, until=pause.ended_at + config.spec.stable_window_s)


def paused_lifecycle(life: Lifecycle, spec: Spec, pods: int, ready: int, now: float) -> Lifecycle:
    """The phase follows the pods alone, since neither a bound nor a timer could change their number."""
    phase = INACTIVE if not pods else ACTIVE if ready else ACTIVATING
    initialized = life.initialized or ready >= (max(min(spec.initial_scale, pods), 1) if pods else spec.initial_scale)
    return Lifecycle(
        phase,
        life.since if phase is life.phase else now,
        initialized=initialized,
        timed_out=life.timed_out and not pods,
    )
