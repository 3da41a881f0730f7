"""Warns of a `standby` that is valid, and would not do what its author expects."""

from collections.abc import Iterator

from autoscaler.policy.settings.faults import Fault
from autoscaler.policy.settings.keys import POLICY_KEY, PROFILE_KEY
from autoscaler.policy.settings.resolve import Settings


def standby_warnings(settings: Settings) -> Iterator[Fault]:
    policy, spec = settings.policy, settings.spec
    key = POLICY_KEY if POLICY_KEY in settings.values else PROFILE_KEY
    if not (standby := policy.standby):
        return
    if spec.min_scale >= spec.max_scale:
        yield Fault(key, "has standby, for which min-scale and max-scale leave no room; raise max-scale")
    if standby.sleep and not standby.wake:
        yield Fault(key, "has standby.sleep and no wake, so requests reach the sleeping app; add standby.wake")
    if policy.required_signals and not (policy.drain or standby.sleep):
        remedy = "add drain, as the profile 'worker' does, or standby.sleep"
        yield Fault(key, f"has standby and a signal, and nothing stops a standby pod from fetching jobs; {remedy}")
