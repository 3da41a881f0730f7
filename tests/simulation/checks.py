"""What must hold throughout a run. The checks see the cluster as it really is, and nothing of podtide's insides."""

from contextlib import contextmanager

from tests.simulation.budget_checks import BudgetChecks
from tests.simulation.controller_manager import GARBAGE_COLLECTOR, REPLICA_SET
from tests.simulation.evictions import EVICTOR
from tests.simulation.network import LONGEST_LAG_S
from tests.simulation.pods import DO_NOT_REMOVE, annotations_of, is_detached, name_of, starts_of

REMOVERS = {REPLICA_SET: "the ReplicaSet", EVICTOR: "an eviction", GARBAGE_COLLECTOR: "the garbage collector"}
# By then a controller has seen a change, and has finished the writes of any step from before it.
NOTICED_S = LONGEST_LAG_S + 7


class Checks:
    def __init__(self, world):
        self._world, self._run, self.budget = world, world.run, BudgetChecks(world)
        # By revision: when the last lower count that landed was sent, and when podtide last added a pod.
        self._lowered_at, self._raised_at = {}, {}

    def removed(self, pod, user, judged):
        """`judged` is the pod as admission saw it."""
        app, remover = self._world.kubelet.apps[name_of(pod)], REMOVERS.get(user, "podtide")
        self._run.tell(remover, "removes", app.name)
        self._run.counts[f"pods removed by {remover}"] += 1
        if work := self._work_of(app, pod):
            if cause := self._not_covered(app, user, judged):
                self._run.counts[f"working pods lost: {cause}"] += 1
            else:
                self._run.fail(f"{app.name} was removed while it {work}")

    @contextmanager
    def writing(self, call, sent_at):
        """Around each of podtide's writes, as it lands."""
        revision = self._world.revisions[call.namespace, call.name] if call.subresource == "scale" else None
        before = revision and revision.replicas
        yield
        if revision and revision.replicas != before:
            self._count_changed(revision, before, sent_at)

    def _work_of(self, app, pod):
        if not app.starts:
            return None
        if app.requests:
            return "has a request in flight"
        if app.job_ends_at > self._run.loop.now:
            return "has a job"
        return "is pinned" if DO_NOT_REMOVE in annotations_of(pod) else None

    def _not_covered(self, app, user, judged):
        """The cause of a loss that the promise's page lists as not covered, or None."""
        world, faults = self._world, self._run.faults.names
        if user == GARBAGE_COLLECTOR:
            return "the Deployment was deleted"
        if world.controllers.unanswered.get((app.name, user)):
            return "no controller answered the webhook"
        if app.starts != starts_of(judged):
            return "the API server had yet to show the container's start"
        if not world.setting.has_webhook:
            # The controller's last look trails its write by its cache's lag, and by the writes that come first.
            lag_s = 0.1 + LONGEST_LAG_S * ("controller cache lags" in faults) + 2 * ("write is slow" in faults)
            if world.kubelet.changed_at[app.revision] > self._lowered_at.get(app.revision, 0) - lag_s:
                return "with no webhook, a pod changed after the controller's last look"
        return None

    def _count_changed(self, revision, before, sent_at):
        after, now = revision.replicas, self._run.loop.now
        self._run.counts["counts raised" if after > before else "counts lowered"] += 1
        if revision.paused_since is not None and sent_at > revision.paused_since + NOTICED_S:
            self._changed_while_paused(revision, before, after)
        if after > before:
            self._raised_at[revision] = now
            self.budget.check_limit(f"{revision.key.name} was raised")
            return
        self._lowered_at[revision] = sent_at
        if revision.signal_missing_since is not None and revision.paused_since is None:
            is_noticed = sent_at > max(revision.signal_missing_since, revision.max_scale_changed_at) + NOTICED_S
            if is_noticed and after < revision.max_scale:
                self._run.fail(f"the count fell from {before} to {after} while a signal was missing")

    def _changed_while_paused(self, revision, before, after):
        """podtide may only add one pod, for a removal or as a fence, and take that one away again."""
        has_cause = "write is refused" in self._run.faults.names or any(
            is_detached(pod) or "podtide.dev/removal-requested" in annotations_of(pod)
            for pod in revision.pods(terminating=True)
        )
        was_raised = self._raised_at.get(revision, -1) > revision.paused_since
        if not ((after == before + 1 and has_cause) or (after == before - 1 and was_raised)):
            self._run.fail(f"the count was changed from {before} to {after} while paused")
