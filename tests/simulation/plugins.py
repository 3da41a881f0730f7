"""The operator's plugins. Those that would run in a worker process answer after a delay instead."""

import asyncio
import random
from dataclasses import replace
from functools import partial

from autoscaler.policy.plugins.calls import call
from autoscaler.policy.plugins.catalog import PluginError, built_in_plugins, describe
from autoscaler.policy.plugins.entry import Entry
from podtide import Recommendation, reads, recommender, scorer, source


# A scorer that read the signals would stop every removal while one is missing, and so hide the count's own hold.
@scorer
@reads(metrics=(), signals=())
def any_order(fleet):
    return [random.random() for _ in fleet.pods]


@recommender
@reads(metrics=())
def no_opinion(fleet):
    return Recommendation(0, "no opinion")


@source
def queue(source):
    """Only its description is used: `Plugins` answers for it."""


SCORER, RECOMMENDER, QUEUE = (describe(each, "simulation") for each in (any_order, no_opinion, queue))


class Plugins:
    """Stands in for the `PluginLoader`."""

    def __init__(self, run, is_signal_missing):
        self._run, self._is_signal_missing, self.faults = run, is_signal_missing, {}
        self.last_good = {}
        in_workers = (built_in_plugins()["metric-above"], SCORER, RECOMMENDER)
        plugins = [
            SCORER,
            replace(QUEUE, function=None, remote=self._read_queue),
            *(replace(p, name=f"remote-{p.name}", function=None, remote=partial(self._call, p)) for p in in_workers),
        ]
        self.catalog = {**built_in_plugins(), **{plugin.key: plugin for plugin in plugins}}

    async def restore(self, stored):
        """No plugin comes from a file."""

    async def follow(self, on_change):
        """No plugin's file ever changes."""

    async def _call(self, plugin, request, suspect):
        _, fleet, options, _ = request
        chance, faults = self._run.chance, self._run.faults
        await asyncio.sleep(chance.choice((1, 3, 15)) * chance.random() if faults("plugin is slow") else 0.003)
        if faults("plugin fails"):
            raise PluginError("raised an error")
        return call(Entry(plugin, options), fleet, None)[0], None

    async def _read_queue(self, request, suspect):
        await asyncio.sleep(0.003)
        if self._is_signal_missing():
            raise PluginError("took no connection")
        return 0.0
