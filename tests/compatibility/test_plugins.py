"""Plugins that were written for release 0.1.0 load in real workers, and answer as they did."""

import os
import subprocess
import sys

import pytest

from autoscaler.policy.plugins.loader import PluginLoader
from tests.cli.run import check
from tests.compatibility.behaviour import PLUGIN_POLICIES, RELEASE, behaviour, public_api, recorded


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Puts the example package, with its entry point, and the tutorial's plugin on the path of every process."""
    metadata = tmp_path / "podtide_examples-0.1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: podtide-examples\nVersion: 0.1.0\n")
    (metadata / "entry_points.txt").write_text("[podtide.plugins]\nexamples = podtide_examples\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{RELEASE / 'package'}{os.pathsep}{RELEASE / 'plugins'}", prepend=os.pathsep)


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("name", PLUGIN_POLICIES)
async def test_a_released_plugin_loads_and_answers_as_it_did(name):
    async with PluginLoader(RELEASE / "plugins") as loader:
        assert not loader.faults
        assert loader.catalog[name].remote
        assert check({name: PLUGIN_POLICIES[name]}, loader.catalog) == []
        assert await behaviour(PLUGIN_POLICIES[name], loader.catalog) == recorded("plugins")[name]


@pytest.mark.usefixtures("installed")
def test_the_released_plugins_own_tests_pass():
    files = sorted(RELEASE.glob("package/*_checks.py"))
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *files], capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(("name", "released"), recorded("api").items(), ids=recorded("api"))
def test_a_released_name_takes_the_arguments_that_it_took(name, released):
    current = public_api()[name]
    if released is None:
        assert current is None
        return
    assert set(released) <= set(current)
    positional = [each for each in released if " POSITIONAL_" in each]
    assert current[: len(positional)] == positional
    assert all(" VAR_" in each or not each.endswith(" required") for each in set(current) - set(released))
