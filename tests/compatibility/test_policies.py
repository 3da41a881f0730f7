"""Policies that were written for release 0.1.0 pass `podtide check`, and do what they did."""

import pytest

from autoscaler.policy.plugins.loader import PluginLoader
from tests.cli.run import check
from tests.compatibility.behaviour import FILES, RELEASE, behaviour, policies_in, recorded

# The first of two changes since: this policy's pods use the same memory however many there are, so `memory` gives up.
_OVER, _REST = "memory is at 128% of its target", "False,False,None,None"
MEMORY_STOPS = {
    "answers": f"0: 2,{_OVER},{_REST},0,0.0 | 15: 2,{_OVER}, but the last pods added have yet to lower it,{_REST},0,0.0"
    f" | 20: 1,{_OVER}, but more pods did not lower it; raise the target above what an idle pod uses,{_REST},0.0,0.0",
    "state": '{"peaks": [[710.0, 1]], "trial": {"at": 140.0, "pods": 1, "ratio": 1.28, "load": 3.0, "failed": true},'
    ' "version": 1}',
}


def standing_through_load(answers):
    """The second: while it learns, `forecast` lets the same count stand through a slot of unbroken load."""
    for at in (6, 12, 18):
        learning = f"0,learning: {at // 6} of 4 slots with requests seen,{_REST}"
        answers = answers.replace(f" {at}: {learning},", f" {at}: {learning},10.0,10.0 | {at + 1}: {learning},")
    return answers


@pytest.mark.parametrize("name", recorded("policies"))
async def test_a_released_policy_passes_check_and_answers_as_it_did(name):
    text = FILES[name]
    async with PluginLoader(RELEASE / "plugins" if "still-working" in text else None) as loader:
        assert check({name: text}, loader.catalog) == []
        found, expected = [await behaviour(each, loader.catalog) for each in policies_in(text)], recorded("policies")
        if name == "policies/memory.yaml":
            expected[name][0]["entries"][2] |= MEMORY_STOPS
        if name == "policies/other-built-ins.yaml":
            (forecast,) = (each for each in expected[name][0]["entries"] if each["use"].startswith("forecast"))
            forecast["answers"] = standing_through_load(forecast["answers"])
        assert found == expected[name]
