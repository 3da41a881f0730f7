"""Policies that were written for release 0.1.0 pass `podtide check`, and do what they did."""

import pytest

from autoscaler.policy.plugins.loader import PluginLoader
from tests.cli.run import check
from tests.compatibility.behaviour import FILES, RELEASE, behaviour, policies_in, recorded


@pytest.mark.parametrize("name", recorded("policies"))
async def test_a_released_policy_passes_check_and_answers_as_it_did(name):
    text = FILES[name]
    async with PluginLoader(RELEASE / "plugins" if "still-working" in text else None) as loader:
        assert check({name: text}, loader.catalog) == []
        assert [await behaviour(each, loader.catalog) for each in policies_in(text)] == recorded("policies")[name]
