"""Warns of a policy that is valid, and does not keep the jobs that its pods fetch."""

import re
from collections.abc import Iterator

from autoscaler.policy.settings.faults import Fault, fold
from autoscaler.policy.settings.keys import POLICY_KEY, PROFILE_KEY
from autoscaler.policy.settings.policy import ADD_A_GUARD, Policy
from autoscaler.policy.settings.resolve import Settings
from autoscaler.policy.settings.signals import Signal

_LIKE_A_QUEUE = re.compile("queue|backlog|jobs|tasks|messages", re.IGNORECASE)


def job_warnings(settings: Settings) -> Iterator[Fault]:
    policy, key = settings.policy, POLICY_KEY if POLICY_KEY in settings.values else PROFILE_KEY
    if settings.policy_unreadable or policy.finishes_in_grace_period:
        return
    if policy.drains_unguarded:
        yield Fault(key, f"has drain and no guard, so podtide holds every pod; {ADD_A_GUARD}")
    elif not policy.drain and (queue := next(_queues(policy), None)):
        if policy.overlooks_jobs:
            risk = f"no guard, so a pod can be removed in the middle of a job; {ADD_A_GUARD}"
        else:
            risk = "no drain, so a pod can fetch a job just as it is removed; add drain, as the profile 'worker' does"
        yield Fault(key, f"scales on {queue}, which looks like a queue, with {risk}")


def _queues(policy: Policy) -> Iterator[str]:
    """What the count follows that seems to leave out the jobs in progress."""
    for entry in policy.acting.recommenders:
        for name in sorted(policy.signals if entry.signals is None else entry.signals):
            if _is_queue(name, policy.signals[name]):
                yield f"the signal {name!r}"
        # With `across: max` all pods report one shared figure. A sum may be of requests that each pod has queued.
        if entry.options.get("across") == "max":
            yield from (f"the metric {name!r}" for name in sorted(entry.metrics) if _LIKE_A_QUEUE.search(name))


def _is_queue(name: str, signal: Signal) -> bool:
    keys = set(map(fold, signal.options)) if isinstance(signal.options, dict) else set()
    # A consumer group's backlog includes a job until it is acknowledged, and the broker keeps the job until then.
    return "group" not in keys and ("list" in keys or bool(_LIKE_A_QUEUE.search(f"{name} {signal.options}")))
