from dataclasses import replace

import pytest

from autoscaler.tools.replay import runner
from autoscaler.tools.replay.policy_option import read_recipe
from autoscaler.tools.replay.scenario import Scenario
from tests.replay.rig import requests


@pytest.mark.parametrize("services", [3, 20], ids=["runs are dealt out", "whole Services are"])
def test_each_tally_is_its_own_services_and_policys_however_the_batches_fall(monkeypatch, services):
    monkeypatch.setattr(runner, "WEIGHT_AT_ONCE", 10)
    sizes = {f"s{number}": number * 7 % 5 + 1 for number in range(services)}
    each = (replace(requests(range(size)).services[0], name=name) for name, size in sizes.items())
    recipes = [read_recipe("default", {"min-scale": least}) for least in ("3", "1")]
    results = runner.replay(replace(requests([100]), services=tuple(each)), recipes, Scenario())
    for result, least in zip(results, (3, 1), strict=True):
        assert {name: tally.requests for name, tally in result.items()} == sizes
        assert {tally.pods_created for tally in result.values()} == {least}
