"""Named policies: the built-in ones, and those that an operator adds."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

from autoscaler.policy.plugins.catalog import Catalog, built_in_plugins
from autoscaler.policy.settings.faults import Fault
from autoscaler.policy.settings.fields import entry_name
from autoscaler.policy.settings.policy import Policy
from autoscaler.policy.settings.policy_reader import read_policy

PROFILES_CONFIG_MAP = "podtide-profiles"
# The profiles that only choose how to count pods. An operator cannot redefine these.
COUNTING_PROFILES = ("kpa", "default", "predictive")
_DEFAULT = "recommenders: [window, backlog]\nscorers: [least-busy]\n"
_BUILT_IN = {
    "kpa": "recommenders: [window]",
    "default": _DEFAULT,
    "predictive": "recommenders: [window, backlog, forecast]\nscorers: [least-busy]",
    "worker": _DEFAULT
    + "scrape: {port: 8081, path: /metrics}\n"
    + "guards: [{use: metric-above, metric: podtide_jobs, read: raw}]\n"
    + "drain: {port: 8081, path: /drain}",
}


@cache
def built_in_profile(name: str) -> Policy:
    return read_policy(name, _BUILT_IN[name], Policy(), built_in_plugins())[0]


def built_in_profiles() -> dict[str, Policy]:
    return {name: built_in_profile(name) for name in _BUILT_IN}


def read_profiles(
    data: Mapping[str, str], last_good: Mapping[str, Policy], catalog: Catalog
) -> tuple[dict[str, Policy], list[Fault]]:
    """Each key is a profile, which starts from `default`. A profile's wrong parts keep their last good form."""
    profiles = built_in_profiles()
    faults: list[Fault] = []
    for key, text in data.items():
        if (name := entry_name(key)) in COUNTING_PROFILES:
            faults.append(Fault(key, "is the name of a built-in profile; choose another"))
            continue
        policy, found = read_policy(key, text, built_in_profile("default"), catalog, partial(last_good.get, name))
        faults += found
        profiles[name] = replace(policy, faults=tuple(found))
    return profiles, faults
