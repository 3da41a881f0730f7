"""Warns of a policy that is valid, and does not keep the jobs that its pods run."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from autoscaler.policy.settings.faults import Fault, fold
from autoscaler.policy.settings.keys import POLICY_KEY, PROFILE_KEY
from autoscaler.policy.settings.policy import ADD_A_GUARD, Policy
from autoscaler.policy.settings.resolve import Settings
from autoscaler.policy.settings.signals import Signal
from decider.plugins.snapshot import USE_A_GAUGE

_LIKE_A_QUEUE = re.compile("queue|backlog|jobs|tasks|messages", re.IGNORECASE)


def job_warnings(settings: Settings) -> Iterator[Fault]:
    policy, key = settings.policy, POLICY_KEY if POLICY_KEY in settings.values else PROFILE_KEY
    if settings.policy_unreadable or policy.finishes_in_grace_period:
        return
    for entry in policy.acting.guards:
        if entry.plugin.name == "metric-above":
            yield from (
                Fault(key, f"guards on {entry.options['metric']}{risk}") for risk in _blind_spots(entry.options)
            )
    if policy.drains_unguarded:
        yield Fault(key, f"has drain and no guard, so podtide holds every pod; {ADD_A_GUARD}")
    elif not policy.drain and (queue := next(_queues(policy), None)):
        if policy.overlooks_jobs:
            risk = f"no guard, so a pod can be removed in the middle of a job; {ADD_A_GUARD}"
        else:
            remedy = "add drain, as the profile 'worker' does for an app that uses podtide-app"
            risk = f"no drain, so a pod can fetch a job just as it is removed; {remedy}"
        yield Fault(key, f"scales on {queue}, which looks like a queue, with {risk}")


def _blind_spots(options: Mapping[str, Any]) -> Iterator[str]:
    """The ways in which `metric-above` with these options may not hold a pod that has a job."""
    name, read, threshold = options["metric"], options.get("read"), options.get("threshold", 0)
    if read is None and name.endswith(("_total", "_count", "_sum", "_bucket")):
        yield f", which looks like a counter, whose rate is 0 until a job ends; {USE_A_GAUGE}"
    if options.get("missing") is not None and options["missing"] <= threshold:
        yield " with 'missing', so a wrong name or label holds no pod; have the app publish the series from its start"
    if threshold == 1 and read != "rate":
        yield " with threshold 1, which holds no pod that has a single job; remove 'threshold' to hold it"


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
    if keys & {"group", "consumer"}:
        return False
    return "list" in keys or bool(_LIKE_A_QUEUE.search(f"{name} {signal.options}"))
