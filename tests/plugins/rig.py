"""Reads policies against a catalog, and calls their entries wherever the plugins run."""

import json

import msgspec

from autoscaler.controller.scraping.allowance import ScrapeAllowance
from autoscaler.kube.resources import Key
from autoscaler.policy.settings.keys import POLICY_KEY
from autoscaler.policy.settings.resolve import Defaults, Subject, resolve
from autoscaler.runtime.time_slices import TimeSlices
from decider.plugins.answers import ask


def share(memory_limit=2**30):
    return ScrapeAllowance(memory_limit, TimeSlices()).of(Key("default", "app"))


def settings_of(policy, catalog):
    return resolve(Subject({POLICY_KEY: policy}), Defaults(catalog=catalog))


def policy_of(text, catalog):
    settings = settings_of(text, catalog)
    assert not settings.faults
    return settings.policy


def faults_of(text, catalog):
    return [fault.problem for fault in settings_of(text, catalog).faults]


async def call(entry, fleet, state=None):
    """Return the answer and the next state. States are JSON data, as they are stored."""
    plugin, text = entry.plugin, json.dumps(state)
    if plugin.remote:
        answer, text = await plugin.remote((plugin.name, fleet, entry.options, text), False)
        return answer, json.loads(text)
    before = msgspec.json.decode(text, type=plugin.state_type)
    answer, after = ask(plugin.function, plugin.kind, fleet, entry.options, before, stateful=plugin.stateful)
    return answer, json.loads(msgspec.json.encode(after))
