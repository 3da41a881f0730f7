"""An operator's entry or plugin file that is wrong: its last good version outlives a restart, and its users say so."""

# ruff: noqa: F811
import pytest

from autoscaler.controller.last_good import LAST_GOOD_CONFIG_MAP, MOST_BYTES
from tests.controller.rig import SYSTEM, throughout, until
from tests.controller.test_signals import SOURCE, policy, redis  # noqa: F401

JOBS = "v1.podtide-sources.queue"
KIND = """
from numbers_of_jobs import WAITING
from podtide import source

@source
def fixed(source, *, list: str):
    return WAITING
"""


@pytest.fixture(autouse=True)
def installed(rig):
    rig.configure(LAST_GOOD_CONFIG_MAP, {})


def stored(rig):
    return rig.store.find("configmaps", SYSTEM, LAST_GOOD_CONFIG_MAP)["data"]


async def says(app, reason, words):
    await until(lambda: app.state("SettingsValid") == ("False", reason), 10)
    assert words in app.condition("SettingsValid")["message"]


async def test_a_source_goes_on_waking_and_only_its_users_say_so(rig, redis):
    other = rig.app("other")
    app = await rig.running(0, policy=policy())
    await until(lambda: JOBS in stored(rig))
    rig.configure("podtide-sources", {"queue": SOURCE.replace("url", "ulr")})
    for _ in range(2):
        await says(
            app, "BadSetting", "ConfigMap podtide-sources: queue, line 1: a source of kind redis has the unknown"
        )
        await throughout(lambda: stored(rig)[JOBS] == SOURCE, 5)
        await rig.restart()
    redis.lengths["jobs"] = 30
    await until(lambda: app.replicas == 3, 5)
    assert not app.condition("SignalsReadable")
    assert not other.condition("SettingsValid")
    rig.configure("podtide-sources", {"queue": SOURCE})
    await until(lambda: not app.condition("SettingsValid"), 2)


async def test_a_deleted_entry_is_gone(rig, redis):
    app = await rig.running(0, policy=policy())
    await until(lambda: JOBS in stored(rig))
    rig.configure("podtide-sources", {})
    await until(lambda: JOBS not in stored(rig))
    assert app.state("SignalsReadable") == ("False", "SourceNotAllowed")
    rig.configure("podtide-sources", {"queue": SOURCE.replace("url", "ulr")})
    await rig.restart()
    assert app.state("SignalsReadable") == ("False", "SourceInvalid")
    assert "did you mean 'url'" in app.condition("SignalsReadable")["message"]


async def test_a_namespace_learns_nothing_of_anothers_broken_source(rig, redis):
    rig.configure("podtide-sources", {"queue": SOURCE.replace("url", "ulr").replace("default", "shop")})
    app = await rig.running(0, policy=policy())
    assert app.state("SignalsReadable") == ("False", "SourceNotAllowed")
    assert not app.condition("SettingsValid")


async def test_a_profile_broken_while_no_controller_runs_wakes_and_holds(rig, redis):
    rig.configure("podtide-profiles", {"jobs.yaml": policy()})
    app = await rig.running(0, settings={"podtide.dev/profile": "jobs"})
    await until(lambda: "v1.podtide-profiles.jobs" in stored(rig))
    await rig.stop()
    rig.configure("podtide-profiles", {"jobs.yaml": "{oops"})
    redis.lengths["jobs"] = 30
    await rig.start()
    await until(lambda: app.replicas == 3, 5)
    await says(app, "BadAnnotation", "an operator has to correct in the ConfigMap podtide-profiles: jobs.yaml, line")
    assert app.state("ScaleDownAllowed") == ("False", "PolicyUnreadable")


@pytest.mark.parametrize(
    ("config_map", "key", "good", "settings"),
    [
        ("config-autoscaler", "max-scale", "2", {}),
        ("podtide-budgets", "shared", "{limit: 2, namespaces: [default]}", {"podtide.dev/policy": "budget: shared"}),
    ],
)
async def test_a_limit_stays_in_force(rig, config_map, key, good, settings):
    rig.configure(config_map, {key: good})
    unconcerned = rig.app("other", {"max-scale": 5})
    app = await rig.running(0, settings=settings)
    await until(lambda: stored(rig).get(f"v1.{config_map}.{key}") == good)
    rig.configure(config_map, {key: good.replace("2", "two")})
    await says(app, "BadSetting", f"ConfigMap {config_map}: {key}")
    await rig.restart()
    app.load = 1000
    await until(lambda: app.replicas == 2)
    app.converge()
    await throughout(lambda: app.replicas == 2, 10)
    assert not unconcerned.condition("SettingsValid")


async def test_a_plugin_file_goes_on_with_the_helper_that_it_had(rig):
    kind, helper = rig.plugin_folder / "kind.py", rig.plugin_folder / "numbers_of_jobs.py"
    kind.write_text(KIND)
    helper.write_text("WAITING = 30")
    rig.configure("podtide-sources", {"queue": "{kind: fixed, namespaces: [default]}"})
    await rig.start()
    await until(lambda: "v1.podtide-plugins.kind.py" in stored(rig))
    helper.write_text("WAITING = (")
    app = rig.app(policy=policy())
    await says(app, "BadPlugin", "kind.py did not load")
    await rig.restart(broken_plugins=[kind.name, helper.name])
    later = rig.app("later", policy=policy())
    await until(lambda: later.replicas == 3)
    await says(later, "BadPlugin", "kind.py did not load")

    kind.unlink()
    await until(lambda: "v1.podtide-plugins.kind.py" not in stored(rig))
    await until(lambda: later.state("SignalsReadable") == ("False", "SourceInvalid"))


async def test_stored_code_runs_only_for_a_file_that_is_there_and_broken(rig):
    file, ran = rig.plugin_folder / "mine.py", rig.plugin_folder / "ran"
    guard = "from podtide import guard\n@guard\ndef mine(fleet): ...\n"
    file.write_text(f"{guard}open({str(ran)!r}, 'w').close()")
    await rig.start()
    await until(lambda: "v1.podtide-plugins.mine.py" in stored(rig))
    await rig.stop()
    ran.unlink()
    before = stored(rig)
    for change in (lambda: file.write_text(guard), file.unlink):
        rig.configure(LAST_GOOD_CONFIG_MAP, before)
        change()
        await rig.start()
        await until(lambda: stored(rig) != before)
        await rig.stop()
        assert not ran.exists()


async def test_only_changes_are_written_and_lost_data_is_written_again(rig, redis):
    rig.configure("config-autoscaler", {"max-scale": "9", "_example": "Knative's own"})
    app = await rig.running(0, policy=policy())
    await until(lambda: stored(rig))
    assert stored(rig) == {JOBS: SOURCE, "v1.config-autoscaler.max-scale": "9"}
    await rig.restart()
    await throughout(lambda: sum(write.resource == "configmaps" for write in rig.store.writes) == 1, 30)
    rig.configure(LAST_GOOD_CONFIG_MAP, {"v2.later": "kept", "v1.podtide-plugins.a.py": "damaged"})
    await rig.restart()
    await until(lambda: stored(rig).keys() == {JOBS, "v1.config-autoscaler.max-scale", "v2.later"})
    assert not app.condition("SettingsValid")


async def test_a_controller_that_lacks_the_shard_writes_nothing(rig, redis, monkeypatch):
    monkeypatch.setattr("autoscaler.controller.sharding.held.HeldShards.owns", lambda self, key: False)
    await rig.start()
    await throughout(lambda: not stored(rig), 10)


async def test_what_does_not_fit_is_left_out_with_one_warning(rig, redis):
    rig.configure("podtide-profiles", {f"p{number}": "#" * 16000 for number in range(64)})
    app = await rig.running(0)
    await until(lambda: app.events("LastGoodNotSaved", LAST_GOOD_CONFIG_MAP))
    await throughout(lambda: len(app.events("LastGoodNotSaved", LAST_GOOD_CONFIG_MAP)) == 1, 10)
    assert JOBS in stored(rig)
    assert MOST_BYTES - 17000 < sum(map(len, stored(rig).values())) <= MOST_BYTES
