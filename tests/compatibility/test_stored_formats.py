"""Today's code opens what release 0.1.0 stored, and stores the same for the same state."""

import base64
import io
import json
import zlib
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from rich.console import Console

from autoscaler.controller.revisions import saved
from autoscaler.kube.podautoscalers import parse_pod_autoscaler
from autoscaler.kube.resources import key_of
from autoscaler.kube.sizing import MIB, Growth, Sizing
from autoscaler.policy.plugins.instance import PluginSet
from autoscaler.policy.plugins.loader import PluginLoader
from autoscaler.tools.status.recording import Recording
from autoscaler.tools.status.screen import screen
from autoscaler.tools.status.summaries import summary
from autoscaler.tools.traces.reader import read_trace
from decider.plugins.snapshot import Fleet, Load, Node, Pod, Resources
from tests.controller.rig import open_rig, throughout, until
from tests.plugins.rig import policy_of

STORED = Path(__file__).parent / "release_0_1_0/stored"


class Sample:
    def __init__(self, name):
        recorded = json.loads((STORED / f"{name}.json").read_text())
        self.at, self.pods, self.manifest = recorded["at"], recorded["pods"], recorded["autoscaler"]
        self.notes = self.manifest["status"]["annotations"]

    def note(self, name):
        return self.notes[f"podtide.dev/{name}"]

    def json(self, name):
        return json.loads(self.note(name))


@pytest.fixture
def upgraded(monkeypatch):
    """Gives a revision as the release left it, at that very time. Its new controller has yet to be started."""

    @asynccontextmanager
    async def upgrade(sample, plugin_folder=None):
        async with open_rig(plugin_folder, monkeypatch, sample.at) as rig:
            app = rig.app(sample.manifest["metadata"]["name"])
            app.edit("deployments", {"spec": {"replicas": len(sample.pods)}})
            for name, uid in sample.pods.items():
                app.add_pod({"metadata": {"uid": uid}}, name)
            app.converge()
            metadata = sample.manifest["metadata"] | {"namespace": app.key.namespace}
            rig.store.put("podautoscalers", sample.manifest | {"metadata": metadata})
            yield app

    return upgrade


def unpacked(learned):
    return json.loads(zlib.decompress(base64.b64decode(learned)))


def shape(value):
    """Keys and types, without the values."""
    if isinstance(value, dict):
        return {key: shape(each) for key, each in value.items()}
    if isinstance(value, list):
        return sorted({json.dumps(shape(each), sort_keys=True) for each in value})
    return type(value).__name__


@pytest.mark.parametrize("name", ["peaks", "holds", "lingering", "good-annotations"])
async def test_timers_are_written_as_they_were_read(upgraded, name):
    sample = Sample(f"state-{name}")
    async with upgraded(sample):
        assert saved.timers_text(*saved.read_timers(sample.notes)) == sample.note("state")


async def test_a_stored_peak_ends_when_it_would_have(upgraded):
    sample = Sample("state-peaks")
    ((pods, at),) = sample.json("state")["peaks"]
    async with upgraded(sample) as app:
        await app.rig.start()
        await throughout(lambda: (app.replicas, app.note("state")) == (pods, sample.note("state")), at + 59 - sample.at)
        await until(lambda: app.replicas < pods, 6)


async def test_a_stored_hold_ends_when_it_would_have(upgraded):
    sample = Sample("state-holds")
    ((uid, since),) = sample.json("state")["holds"].items()
    async with upgraded(sample) as app:
        app.serve_metrics("activity 100\n")
        await app.rig.start()
        await throughout(lambda: app.note("state") == sample.note("state"), since + 599 - sample.at)
        assert app.replicas == 2
        await until(lambda: app.replicas == 1, 6)
        assert [sample.pods[name] for name in app.lowest_cost] == [uid]


async def test_a_stored_wait_for_open_requests_ends_when_it_would_have(upgraded):
    sample = Sample("state-lingering")
    since = sample.json("state")["lingering_since"]
    async with upgraded(sample) as app:
        app.load = 1
        await app.rig.start()
        await throughout(
            lambda: (app.replicas, app.note("state")) == (1, sample.note("state")), since + 119 - sample.at
        )
        await until(lambda: app.replicas == 0, 6)


async def test_stored_good_annotations_stand_in_for_a_bad_one(upgraded):
    sample = Sample("state-good-annotations")
    async with upgraded(sample) as app:
        await app.rig.start()
        await throughout(lambda: (app.replicas, app.note("state")) == (2, sample.note("state")), 30)
        assert app.note("reason") == sample.note("reason")


@asynccontextmanager
async def restored(sample):
    """Gives the policy's plugins by name, with their stored states, and the two stored times."""
    async with PluginLoader(STORED) as loader:
        policy = policy_of(sample.manifest["metadata"]["annotations"]["podtide.dev/policy"], loader.catalog)
        instances = PluginSet(policy.entries, lambda: None).instances
        yield {each.entry.plugin.name: each for each in instances}, saved.restore_learned(sample.notes, instances)


async def test_what_was_learned_is_written_as_it_was_read():
    sample = Sample("learned")
    async with restored(sample) as (plugins, times):
        stateful = [name for name, each in plugins.items() if each.state]
        assert stateful == ["window", "forecast", "rebalance", "gauge", "counting"]
        assert unpacked(saved.learned_text(plugins.values(), *times)) == unpacked(sample.note("learned"))


async def test_stored_states_decide_for_the_new_controller(upgraded):
    sample = Sample("learned")
    stored = unpacked(sample.note("learned"))
    async with upgraded(sample, STORED) as app:
        app.serve_metrics("activity 0\n")
        await app.rig.start()
        await throughout(lambda: app.replicas == 2, 20)
        said = {each["name"]: each["reason"] for each in (await app.ask("ask-why"))["recommenders"]}
        assert said["gauge"] == "activity is 0 against 5 a pod, and was higher lately"
        assert not said["forecast"].startswith("learning")
        # From nothing, 20 s of ticks would have brought it to about 24.
        assert int(said["counting"].removesuffix(" calls")) >= stored["states"]["counting 5c26f05d"]["calls"] + 20
        assert app.revision.pods.start_time_s == stored["start_time_s"]
        assert app.revision.traffic.service_time_s == stored["service_time_s"]


async def test_rebalance_counts_from_the_stored_start_of_an_overload():
    sample = Sample("learned")
    node = Node(name="node-a", allocatable=Resources(1, MIB), usage=Resources(1, MIB))
    fleet = Fleet(now=sample.at + 3600, replicas=1, pods=(Pod(name="crowded", ready=True, node=node),))
    async with restored(sample) as (plugins, _):
        answer = await plugins["rebalance"].preview(fleet, 0, 0)
    assert answer.value.reason == "one more, to move crowded off an overloaded node"


async def test_a_damped_window_keeps_its_stored_peak():
    sample = Sample("learned")
    async with restored(sample) as (plugins, _):
        window = plugins["window"]
        ((at, pods),) = window.state
        fleet = Fleet(now=at + 1, load=Load(window_pods=5, window_s=6))
        window.ask(fleet, 0, 0, lambda: None)
    assert (window.answer.value.pods, window.answer.value.reason.endswith("damped from 5 pods")) == (pods, True)


async def test_sizing_is_read_whole_and_written_as_it_was(upgraded):
    sample = Sample("sizing")
    stuck = sample.json("sizing")["stuck"]
    assert parse_pod_autoscaler(sample.manifest).sizing == Sizing(
        "X-Rows", 2_000_000, Growth(64 * MIB, 1024, 3, 4096 * MIB, 0), stuck
    )
    async with upgraded(sample) as app:
        app.edit("podautoscalers", {"status": {"annotations": None}})
        app.rig.configure("podtide-config", {"memory-ceiling": "4Gi"})
        app.demand = {"memory": dict.fromkeys(stuck, 1088 * MIB)}
        await app.rig.start()
        await until(lambda: "Unsupported" in app.note("sizing"))
        assert app.note("sizing") == sample.note("sizing")


def test_explain_shows_the_releases_answer_as_the_release_did():
    sample, console = Sample("ask-why"), Console(file=io.StringIO(), width=120)
    console.print(screen(summary(parse_pod_autoscaler(sample.manifest)) | sample.json("ask-why")))
    shown = [line.rstrip() for line in console.file.getvalue().splitlines()]
    # The release worded an empty chart as "up to 0".
    assert shown == (STORED / "explain.txt").read_text().replace(" up to 0\n", " none\n").splitlines()


async def test_todays_answer_to_why_has_the_releases_keys_types_and_verdicts(upgraded):
    old = Sample("ask-why").json("ask-why")
    async with upgraded(Sample("state-holds")) as app:
        app.serve_metrics("activity 100\n")
        await app.rig.start()
        await until(lambda: app.cordoned and app.note("reason") == old["reason"])
        new = await app.ask("ask-why")
    assert {key: shape(new.get(key)) for key in old} == shape(old)
    same = old.keys() - {"asked", "at", "namespace", "chart", "pods"}
    assert {key: new[key] for key in same} == {key: old[key] for key in same}


async def test_todays_answer_about_load_is_the_releases(upgraded):
    old = Sample("ask-load").json("ask-load")
    ((_, requests, duration_s),) = old["minutes"]
    async with upgraded(Sample("state-peaks")) as app:
        await app.rig.start()
        app.load, app.demand = requests, {"service": {"counts": {0: int(requests)}, "seconds": requests * duration_s}}
        app.rig.report(app.message())
        app.load, app.demand = 0, {}
        new = await app.ask("ask-load")
    assert (shape(new), new["version"], new["minutes"]) == (shape(old), old["version"], old["minutes"])


async def test_record_writes_the_same_file_from_the_releases_answer():
    manifest, output = Sample("ask-load").manifest, io.StringIO()

    class Answered:
        async def get(self, path):
            return manifest if path.endswith("/peaks") else {"items": [manifest]}

        async def patch(self, path, change):
            return manifest | {"status": {}}

    await Recording(Answered(), key_of(manifest), output).run(0)
    assert output.getvalue() == (STORED / "record.csv").read_text()


def test_replay_reads_the_releases_recording():
    ((start, requests, duration_s),) = Sample("ask-load").json("ask-load")["minutes"]
    trace = read_trace(STORED / "record.csv", 0)
    (service,) = trace.services
    assert (service.name, list(service.counts), list(service.durations)) == ("peaks", [requests], [duration_s])
    assert trace.origin + service.times[0] == start
