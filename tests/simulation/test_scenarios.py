"""The model's half of the shared scenarios. tests/faults/test_scenarios.py runs the same ones in the sandbox."""

import math
from contextlib import asynccontextmanager

import pytest

from tests.simulation.pods import COST, cost_of, name_of
from tests.simulation.scenarios import SCENARIOS
from tests.simulation.seed import open_world
from tests.simulation.setting import RevisionSetting, Setting


class ModelCluster:
    def __init__(self, world):
        self._world, self._run, self._apps = world, world.run, world.kubelet.apps
        (self._revision,) = world.revisions.values()
        self._run.run_for(3)

    @property
    def pods(self):
        return sorted(map(name_of, self._revision.pods()))

    @property
    def costs_written(self):
        return [write.name for write in self._world.api.writes if write.resource == "pods" and COST in str(write.body)]

    def has_lowest_cost(self, pod):
        return cost_of(self._world.api.find("pods", *self._apps[pod].key)) < 0

    async def until(self, condition):
        # Once a controller has taken over, with no webhook, it removes no pod for a minute.
        for _ in range(900):
            if condition():
                return
            self._run.run_for(0.1)
        pytest.fail(f"the condition did not come about\n{self._run.story()}")

    async def throughout(self, condition):
        for _ in range(900):
            self._run.run_for(0.1)
            assert condition()

    async def set_working(self, pod, working):
        self._apps[pod].job_ends_at = math.inf if working else 0

    async def set_ready(self, pod, ready):
        self._world.kubelet.set_ready(self._apps[pod], ready)
        self._run.run_for(1)

    async def set_bounds(self, pods):
        self._revision.set_bounds(pods, pods)

    async def set_lowest_cost(self, pod):
        self._world.api.edit("pods", *self._apps[pod].key, {"metadata": {"annotations": {COST: str(-(2**31))}}})
        self._run.run_for(1)

    async def set_replicas(self, replicas):
        self._revision.edit_deployment({"spec": {"replicas": replicas}})

    async def prepare_lower_count(self, replicas):
        before = self._revision.deployment

        async def write():
            if is_unchanged := self._revision.deployment is before:
                await self.set_replicas(replicas)
            return is_unchanged

        return write

    @asynccontextmanager
    async def no_controller(self):
        controllers = self._world.controllers
        for process in controllers.processes.values():
            process.crash()
        yield
        for name in list(controllers.processes):
            controllers.start(name)


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_in_the_model(scenario):
    with open_world(0, Setting((RevisionSetting(min_scale=3),))) as world, pytest.raises(StopIteration):
        # The model runs its own loop, so the scenario never really waits.
        scenario(ModelCluster(world)).send(None)
