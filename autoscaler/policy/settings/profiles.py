"""Named policies: the built-in ones, and those that an operator adds."""

from collections.abc import Mapping
from functools import cache

from autoscaler.policy.plugins.catalog import Catalog, built_in_plugins
from autoscaler.policy.plugins.entry import Entry
from autoscaler.policy.settings.faults import Fault
from autoscaler.policy.settings.fields import entry_name
from autoscaler.policy.settings.policy import Policy
from autoscaler.policy.settings.policy_reader import read_policy

PROFILES_CONFIG_MAP = "podtide-profiles"
_BUILT_IN = {
    "kpa": (["window"], []),
    "default": (["window", "backlog"], ["least-busy"]),
    "predictive": (["window", "backlog", "forecast"], ["least-busy"]),
}


@cache
def built_in_profile(name: str) -> Policy:
    recommenders, scorers = (tuple(Entry(built_in_plugins()[use]) for use in uses) for uses in _BUILT_IN[name])
    return Policy(recommenders=recommenders, scorers=scorers)


def built_in_profiles() -> dict[str, Policy]:
    return {name: built_in_profile(name) for name in _BUILT_IN}


def read_profiles(
    data: Mapping[str, str], last_good: Mapping[str, Policy], catalog: Catalog
) -> tuple[dict[str, Policy], list[Fault]]:
    """Each key is a profile, which starts from `default`. A bad profile keeps its last good form."""
    profiles = built_in_profiles()
    faults: list[Fault] = []
    for key, text in data.items():
        if (name := entry_name(key)) in _BUILT_IN:
            faults.append(Fault(key, "is the name of a built-in profile; choose another"))
            continue
        policy, found = read_policy(key, text, built_in_profile("default"), catalog)
        faults += found
        if usable := last_good.get(name) if found else policy:
            profiles[name] = usable
    return profiles, faults
