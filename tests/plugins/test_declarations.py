"""What another author's plugin can declare, in real worker processes."""

import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import pytest_asyncio

from autoscaler.policy.plugins.catalog import PluginError
from autoscaler.policy.plugins.loader import PluginLoader
from autoscaler.policy.plugins.modules import PluginModule, load
from autoscaler.policy.settings.schema import policy_schema
from podtide import Fleet
from podtide.testing import fleet, pod
from tests.plugins.rig import call, faults_of, policy_of
from tests.plugins.tutorial import TEXT, block

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def catalog(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    shutil.copy(Path(__file__).with_name("declaring.py"), folder)
    async with PluginLoader(folder) as loader:
        assert not loader.faults
        yield loader.catalog


@pytest.mark.parametrize(
    ("text", "scraped", "kept", "acts"),
    [
        ("guards: [fixed]", True, {"jobs"}, True),
        ("guards: [chosen]", True, {"jobs", "depth"}, True),
        ("guards: [{use: chosen, queue: a, more: [b, c]}]", True, {"jobs", "a", "b", "c"}, True),
        ("guards: [unscraped]", False, set(), False),
        ("guards: [unscraped]\nscrape: {}", True, set(), False),
        ("guards: [undeclared]\nscrape: {}", True, None, True),
        ("guards: [undeclared-metric]", True, None, True),
        ("guards: [fixed, undeclared]", True, None, True),
    ],
)
async def test_declared_metrics_decide_what_is_scraped(catalog, text, scraped, kept, acts):
    policy = policy_of(text, catalog)
    assert (bool(policy.scraped), policy.metrics_to_keep, policy.acts_on_metrics) == (scraped, kept, acts)


async def test_only_named_metrics_need_a_cluster(catalog):
    policy = policy_of("guards: [fixed, undeclared-metric, unscraped, undeclared]", catalog)
    assert [entry.needs_cluster for entry in policy.guards] == [True, True, False, False]
    assert not policy_of("guards: [undeclared]", catalog).scraped


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ("count: 1, ratios: [1, 0.1], every: 2m, share: 100%, at: '* * * * mon'", None),
        ("count: 5", None),
        ("count: auto", None),
        ("count: 0", "count is 0; set a whole number from 1 to 5"),
        ("count: 6", "count is 6; set a whole number from 1 to 5"),
        ("ratios: [1, 0]", "ratios has 0; set a number above 0 up to 1"),
        ("every: 90s", "every is 1m30s; set a duration in steps of 1m"),
        ("share: 101%", "share is 101%; set a share up to 100%"),
        ("share: 500m", "share is 0.5; set a share up to 100%"),
        ("at: '06:00'", "at is '06:00' (wrong number of fields); set five cron fields, such as '0 6 * * mon-fri'"),
        ("until: '0 6 * * *'", "at and until are both '0 6 * * *'; change one of them"),
    ],
)
async def test_limits_are_checked_when_the_policy_is_read(catalog, options, fault):
    faults = faults_of(f"guards: [{{use: limited, {options}}}]", catalog)
    assert faults == ([f"guards[0] (limited) {fault}"] if fault else [])


async def test_limits_are_listed_and_in_the_schema(catalog):
    assert catalog["limited"].options["count"].wording == "a whole number from 1 to 5 or one of auto"
    schema = jsonschema.Draft202012Validator(policy_schema(catalog))
    given = [{"count": 5}, {"count": "auto"}, {"ratios": [1]}, {"count": 6}, {"ratios": [0]}]
    valid = [schema.is_valid({"guards": [{"use": "limited", **options}]}) for options in given]
    assert valid == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("stored", "after"),
    [
        pytest.param(None, {"calls": 1, "by_minute": {"1": 0.5}}, id="none yet"),
        pytest.param({"calls": 4, "by_minute": {"1": 2}}, {"calls": 5, "by_minute": {"1": 2.5}}, id="comes back typed"),
        pytest.param({"calls": "four"}, {"calls": 1, "by_minute": {"1": 0.5}}, id="dropped if it does not fit"),
    ],
)
async def test_a_typed_state_is_stored_as_json(catalog, stored, after):
    (entry,) = policy_of("recommenders: [tallying]", catalog).recommenders
    assert (await call(entry, Fleet(), stored))[1] == after


@pytest.mark.parametrize(("spoil", "failure"), [("type", r"Expected `int`.*\$\.calls"), ("size", "at most 16384")])
async def test_a_state_that_cannot_be_stored_is_a_failure(catalog, spoil, failure):
    (entry,) = policy_of(f"recommenders: [{{use: tallying, spoil: {spoil}}}]", catalog).recommenders
    with pytest.raises(PluginError, match=failure):
        await call(entry, Fleet())


async def test_an_undeclared_state_is_plain_json_whatever_its_annotation(catalog):
    (entry,) = policy_of("recommenders: [untyped]", catalog).recommenders
    answer, state = await call(entry, Fleet(), {"calls": "four"})
    assert (answer.reason, state) == ("dict", {"calls": "four"})


async def test_a_shortcut_is_taken_only_by_a_bare_entry(catalog):
    text = "recommenders: [own-window, {use: own-window, extra: 1}, {use: own-window, shadow: true}, untyped]"
    assert [entry.uses_shortcut for entry in policy_of(text, catalog).recommenders] == [True, False, False, False]


@pytest.mark.parametrize(
    ("decorator", "parameters", "fault"),
    [
        ("@reads(metrics_from='nme')", "*, name='a'", "metrics_from has 'nme'"),
        ("@reads(metrics_from='size')", "*, size=1", "of type str or list"),
        ("@reads(metrics=[1])", "", "give a name or a list of names"),
        ("@shortcut('stable')", "", "choose from window_pods, backlog_pods"),
        ("@shortcut('window_pods')", "", "is for recommenders"),
        ("@typed_state", "", "give it a parameter `state`"),
        ("@typed_state", "state", "with a type annotation"),
        ("@typed_state", "state: list[int] | set[int]", "cannot be stored as JSON"),
        ("", "*, name: Annotated[str, Allowed(above=0)]", "limits of name do not fit its type"),
        ("", "*, size: Annotated[int, Allowed(format='cron')]", "limits of size do not fit its type"),
        ("", "*, name: Annotated[str, Allowed(format='email')]", "has no format 'email'"),
        ("", "*, size: Annotated[int, Allowed(multiple_of=0)]", "multiple_of is 0"),
        ("", "*, name: Annotated[str, Allowed(differs_from='other')]", "name another keyword parameter"),
    ],
)
async def test_a_mistaken_declaration_stops_the_file_loading(decorator, parameters, fault):
    code = f"from typing import Annotated\nfrom podtide import *\n@guard\n{decorator}\ndef g(fleet, {parameters}): ..."
    with pytest.raises(TypeError, match=fault):
        load(PluginModule("mistaken.py", code.encode()))


async def test_the_manuals_example_does_what_the_manual_says(tmp_path):
    (tmp_path / "smooth_queue.py").write_text(block("python", "def smooth_queue"))
    async with PluginLoader(tmp_path) as loader:
        (fault,) = faults_of("recommenders: [{use: smooth-queue, per-pod: 0}]", loader.catalog)
        assert f"`{fault}`" in TEXT
        policy = policy_of("recommenders: [smooth-queue]", loader.catalog)
        assert policy.metrics_to_keep == {"queue_depth"}
        answer, state = await call(policy.recommenders[0], fleet(pod("a", metrics={"queue_depth": 50})), {"depth": 10})
        assert (answer.pods, state) == (3, {"depth": 30})


async def test_the_listing_shows_limits_and_fixed_metrics(tmp_path):
    (tmp_path / "smooth_queue.py").write_text(block("python", "def smooth_queue"))
    command = [Path(sys.executable).with_name("podtide"), "plugins", "--plugins", tmp_path]
    printed = subprocess.check_output(command, text=True)
    assert "    Reads queue_depth.\n      per-pod: a number above 0 (default 10)\n" in printed
