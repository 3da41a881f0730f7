"""Loading other authors' plugins, and calling them in real worker processes."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from autoscaler.policy.plugins.instance import PluginSet
from autoscaler.policy.plugins.loader import PluginLoader
from autoscaler.policy.settings.engine_config import engine_config
from autoscaler.policy.settings.keys import POLICY_KEY
from autoscaler.policy.settings.resolve import Defaults, Subject, resolve
from autoscaler.runtime import clock
from decider.counting.averages import Averages
from decider.engine.adoption import adopt
from decider.engine.advice import advise
from decider.engine.observation import Observation
from decider.engine.questions import retry_at
from decider.engine.step import decide
from decider.removal.workload import Workload
from decider.value import replace
from podtide import Fleet
from tests.integration.rig import until
from tests.plugins.rig import settings_of
from tests.plugins.tutorial import ROOT, block, write_files

TROUBLED = Path(__file__).with_name("troubled.py")
FLOOR = "from podtide import *\n@recommender\ndef {name}(fleet): return Recommendation({pods}, 'always')\n"


@pytest.fixture
async def loader(tmp_path):
    shutil.copy(TROUBLED, tmp_path)
    async with PluginLoader(tmp_path) as opened:
        yield opened


class Revision:
    """An idle revision on the real engine and the real clock."""

    def __init__(self, loader, policy):
        settings = settings_of(policy, loader.catalog)
        self.config = engine_config(settings, settings.policy.entries)
        self.plugins = PluginSet(settings.policy.entries, lambda: None)
        self.state = adopt(settings.spec, Workload(0), now=clock.now())

    def step(self):
        """Returns the pods that its recommenders ask for, and whether they forbid fewer."""
        now = clock.now()
        observation = Observation(self.config, Workload(0), Averages(), self.plugins.answers)
        result = decide(self.state, observation, now, lambda question: self.plugins.ask(question, Fleet(), now))
        self.failures = result.explanation.plugin_failures
        advice = advise(
            replace(observation, answers=self.plugins.answers), result.state.window, result.state.backlog, now
        )
        return advice.pods, advice.hold


@pytest.mark.parametrize(
    ("how", "failure"),
    [
        ("raise", "raised KeyError at troubled.py, line 16: 'oops'"),
        ("nonsense", "(troubled.py, line 24) returned nan; pods is a number"),
        ("loop", "did not answer within 2s"),
        ("exit", "ended its process"),
        ("gorge", "raised MemoryError"),
        ("hoard", "a state is JSON data of at most 16384 bytes"),
        ("object", "a state is JSON data"),
    ],
)
async def test_a_failure_is_named_holds_and_spares_other_revisions(loader, how, failure):
    bad = Revision(loader, f"recommenders: [{{use: moody, how: {how}}}, {{use: moody, pods: 4}}]")
    good = Revision(loader, "recommenders: [{use: moody, pods: 2}]")
    assert good.step() == (0, True)
    await until(lambda: bad.step() == (4, True) and bad.failures)
    assert failure in bad.failures[0]
    await until(lambda: good.step() == (2, False) and good.plugins.answers[0].value.reason == "call 2")


async def test_retries_back_off(loader):
    revision, retries = Revision(loader, "recommenders: [{use: moody, how: raise}]"), set()
    await until(lambda: revision.step() and (retries.add(retry_at(revision.plugins.answers[0])) or len(retries) == 4))
    first, second, third = sorted(retries - {None})
    assert second - first >= 2
    assert third - second >= 4


def test_options_are_checked_against_the_signature(loader):
    (fault,) = resolve(
        Subject({POLICY_KEY: "recommenders: [{use: moody, pod: 1}]"}), Defaults(catalog=loader.catalog)
    ).faults
    assert "did you mean 'pods'?" in str(fault)


async def test_files_are_followed_and_a_broken_edit_keeps_the_last_good_version(loader, tmp_path):
    following, file = asyncio.create_task(loader.follow(lambda: None)), tmp_path / "floor.py"
    file.write_text(FLOOR.format(name="floor", pods=1))
    await until(lambda: "floor" in loader.catalog)
    revision = Revision(loader, "recommenders: [floor]")
    file.write_text(FLOOR.format(name="floor", pods=2))
    await until(lambda: revision.step()[0] == 2)
    file.write_text("def broken(:")
    await until(lambda: "SyntaxError" in loader.faults.get("floor.py", ""))
    fresh = Revision(loader, "recommenders: [floor]")
    await until(lambda: fresh.step() == (2, False))
    file.unlink()
    await until(lambda: revision.step()[1] and revision.failures and not loader.faults)
    assert revision.failures == ["floor is no longer installed"]
    following.cancel()


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("import os; os._exit(0)", "ended its process"),
        ("x = 1", "it has no plugin"),
        ("import nowhere", "ModuleNotFoundError at new.py, line 1"),
        (FLOOR.format(name="window", pods=1), "has the plugin 'window', and so has built-in"),
        ("from podtide import *\n@guard\ndef g(fleet, *, at: set = None): ...", "an option cannot be"),
        ("from podtide import *\n@guard\ndef g(fleet, *, shadow=1): ...", "cannot be called 'shadow'"),
        ("from podtide import *\n@guard\ndef g(fleet, limit=1): ...", "must take (fleet, *, options...)"),
    ],
)
async def test_a_source_that_cannot_be_used_is_named(tmp_path, code, fault):
    (tmp_path / "new.py").write_text(code)
    (tmp_path / "other.py").write_bytes(FLOOR.format(name="other", pods=1).replace("\n", "\r\n").encode("utf-8-sig"))
    async with PluginLoader(tmp_path) as loader:
        assert fault in loader.faults["new.py"]
        assert "other" in loader.catalog
        assert loader.catalog["window"].origin == "built-in"


def run(command, folder, **env):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **env}
    done = subprocess.run(["bash", "-ec", command], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_tutorial_writes_and_tests_a_plugin(tmp_path):
    write_files(tmp_path)
    printed = run(block("sh", "pytest"), tmp_path)
    assert "1 passed" in printed
    assert "still-working (still_working.py)\n    Hold a pod while it reports work.\n" in printed
    assert "above: a number (default 0)" in printed


def test_the_example_package_installs_by_entry_point(tmp_path):
    shutil.copytree(ROOT / "examples/plugins", tmp_path / "source")
    run("python -m pip install --quiet --target site ./source", tmp_path)
    printed = run("podtide plugins; pytest source/tests", tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert all(f"{name} (podtide_examples)" in printed for name in ("open-sessions", "coldest-cache", "spare-pods"))
    assert "5 passed" in printed


async def test_workers_that_together_outgrow_the_containers_limit_are_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("autoscaler.policy.plugins.memory.SHARE_OF_LIMIT", 0)
    monkeypatch.setattr("autoscaler.policy.plugins.memory.LEAST_SHARE_OF_LIMIT", 0.3)
    monkeypatch.setattr("autoscaler.policy.plugins.pool.CALL_DEADLINE_S", 60)
    shutil.copy(TROUBLED, tmp_path)
    (tmp_path / "floor.py").write_text(FLOOR.format(name="floor", pods=1))
    async with PluginLoader(tmp_path, 2**30) as loader:
        request = ("moody", Fleet(), {"how": "fill"}, None)
        calls = [asyncio.create_task(loader.catalog["moody"].remote(request, False)) for _ in range(3)]
        # 307 MiB has room for one of them.
        await until(lambda: sum(call.done() for call in calls) >= 2)
        assert all("the controller's limit of 1024Mi" in str(call.exception()) for call in calls if call.done())
        answer, _ = await loader.catalog["floor"].remote(("floor", Fleet(), {}, None), False)
        assert answer.pods == 1
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
