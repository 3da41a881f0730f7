"""What must hold of a budget: its limit throughout a run, and its shares at the end."""

from tests.simulation.network import LATEST_WRITE_S
from tests.simulation.pods import gpus_of

# What no controller can know of yet when it reserves: a lower limit, or a pod that someone else has added.
UNSEEN_S = LATEST_WRITE_S + 10


class BudgetChecks:
    def __init__(self, world):
        self._world, self._run, self._limit = world, world.run, None
        # Each is (until when it counts, amount).
        self._earlier_limits, self._added_by_others = [], []
        world.api.listen("pods", lambda old, new, _: old or self.check_limit(f"{new['metadata']['name']} was made"))

    def limit_changed(self, limit):
        self._earlier_limits.append((self._run.loop.now + UNSEEN_S, self._limit or 0))
        self._limit = limit

    def added_by_others(self, revision):
        self._added_by_others.append((self._run.loop.now + UNSEEN_S, revision.setting.gpus))

    def check_limit(self, what):
        if self._limit is not None:
            now = self._run.loop.now
            limit = max([self._limit, *(amount for until, amount in self._earlier_limits if now < until)])
            others = sum(amount for until, amount in self._added_by_others if now < until)
            if (taken := self._taken()) > limit + others:
                self._run.fail(f"{what}, past the limit: {taken} of {limit}")

    def unfair(self, wanted):
        """What is wrong with the shares, if anything. `wanted` has each revision's count with no budget."""
        has = {revision.key.name: revision.replicas for revision in wanted}
        if (room := self._limit - self._taken()) < 0:
            return f"the limit is still exceeded, with {has}"
        for revision, want in wanted.items():
            name, gpus = revision.key.name, revision.setting.gpus
            if revision.replicas > want:
                return f"{name} keeps {revision.replicas} pods and wants {want}"
            if revision.replicas < want and gpus <= room:
                return f"room is left unused that a pod of {name} would fit, with {has}"
            if revision.replicas < want and gpus <= room + _lent(revision, wanted):
                return f"{name} waits for room that a lesser claim has, with {has}"
        return None

    def _taken(self):
        """By the pods that exist, and those that the counts call for."""
        return sum(
            sum(map(gpus_of, revision.pods(terminating=True)))
            + max(revision.replicas - len(revision.pods()), 0) * revision.setting.gpus
            for revision in self._world.revisions.values()
        )


def _lent(revision, revisions):
    """What the others have that this revision has a better claim to."""
    return sum(
        max(other.replicas - other.min_scale, 0) * other.setting.gpus
        for other in revisions
        if other is not revision and (other.priority < revision.priority or revision.replicas < revision.min_scale)
    )
