"""A budget's room goes to pods that can run. A revision whose pods do not start yields its claim, with back-off."""

from decider.removal.workload import Workload
from decider.value import Value, replace

LONGEST_YIELD_S = 3600.0


class Stall(Value, frozen=True):
    template: str
    # The pods that served when the stall began, or at its last failure.
    serving: int
    # Since when the count has called for more pods than serve.
    since: float | None = None
    failures: int = 0
    yields_until: float | None = None

    def runnable(self) -> int | None:
        """The pods for which the revision has its priority, if not all. After yielding, it tries one more."""
        return self.serving + (self.yields_until is None) if self.failures else None

    def changes_at(self, progress_deadline_s: float) -> float | None:
        return self.yields_until if self.since is None else self.since + progress_deadline_s


def next_stall(before: Stall | None, workload: Workload, *, progress_deadline_s: float, now: float) -> Stall | None:
    serving = sum(pod.serving for pod in workload.all_pods)
    is_short = workload.replicas > sum(pod.serving for pod in workload.pods)
    if before is None or serving > before.serving or workload.template != before.template:
        return Stall(workload.template, serving, since=now) if is_short else None
    if before.yields_until is not None and now < before.yields_until:
        return before
    if not is_short:
        return replace(before, since=None, yields_until=None) if before.failures else None
    if before.since is None or now < before.since + progress_deadline_s:
        return replace(before, since=now if before.since is None else before.since, yields_until=None)
    yield_s = min(progress_deadline_s * 2 ** min(before.failures, 16), max(LONGEST_YIELD_S, progress_deadline_s))
    return Stall(workload.template, serving, failures=before.failures + 1, yields_until=now + yield_s)
