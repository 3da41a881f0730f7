"""Today's code opens the formats that are version 1 as at commit 7a01e66."""

import json
from pathlib import Path

import msgspec
import pytest

from autoscaler.controller.budgets.records import RECORD_KEY
from autoscaler.kube.removals import Clearance, Detached, Draining, Requested, Status, read_note
from autoscaler.tools.traces.reader import read_trace
from tests.controller.rig import open_rig, throughout, until
from tests.controller.test_budgets import CHAT, app_wanting, lease, set_budget, settles_at
from tests.controller.test_evictions import BUSY, GUARDED, IDLE, drain

STORED = Path(__file__).parent / "release_7a01e66"
PODS = json.loads((STORED / "pods.json").read_text())


@pytest.mark.parametrize("kind", [Requested, Detached, Status, Draining, Clearance], ids=lambda kind: kind.KEY)
def test_a_pods_annotation_is_read_whole(kind):
    written = PODS["detached"]["annotations"] | PODS["evicted"]["annotations"] | PODS["cleared"]["annotations"]
    read = json.loads(msgspec.json.encode(read_note(kind, written)))
    assert read.items() >= json.loads(written[kind.KEY]).items()


@pytest.mark.parametrize(
    ("sample", "has_autoscaler"), [("evicted", True), ("detached", True), ("detached", False)], ids=str
)
async def test_a_removal_that_was_under_way_waits_for_the_job_and_then_ends(monkeypatch, sample, has_autoscaler):
    async with open_rig(None, monkeypatch, PODS["at"]) as rig:
        app = rig.app("app", {"min-scale": 2}, pods=2, policy=GUARDED + "\ndrain: {port: 8081}")
        app.edit("pods", {"metadata": PODS[sample]}, "app-0")
        app.converge()
        app.serve_metrics(BUSY)
        if not has_autoscaler:
            rig.store.remove("podautoscalers", *app.key)
        await rig.start()
        if sample == "evicted":
            drain(app, "app-0")
        await until(lambda: app.is_cordoned("app-0") and rig.calls, 2)
        await throughout(lambda: app.exists("app-0") and app.is_cordoned("app-0"), 30)
        assert {method for method, *_ in rig.calls} == {"PUT"}
        app.serve_metrics(IDLE, "app-0")
        await until(lambda: not app.exists("app-0"), 10)


async def test_a_budgets_record_is_read_whole_and_taken_up(monkeypatch):
    metadata = json.loads((STORED / "reservations.json").read_text())
    async with open_rig(None, monkeypatch) as rig:
        set_budget(rig)
        apps = app_wanting(rig, "chat", 3, CHAT, pods=3), app_wanting(rig, "batch", 10, pods=1)
        rig.store.put("leases", {"metadata": metadata})
        await rig.start()
        await settles_at(rig, 3, 1, most=4)
        assert apps[1].state("WithinBudget") == ("False", "BudgetExhausted")
        stored, now = (json.loads(each["annotations"][RECORD_KEY]) for each in (metadata, lease(rig)["metadata"]))
        assert {name: each["amount"] for name, each in now["entries"].items()} == {
            name: each["amount"] for name, each in stored["entries"].items()
        }


def test_an_import_is_read_with_its_gap():
    trace = read_trace(STORED / "import.csv", 0)
    (service,) = trace.services
    rows = zip(service.times, service.counts, service.durations, strict=True)
    assert (service.name, trace.origin, trace.span_s) == ("shop/web", 1_800_000_000, 360)
    assert [row for row in rows if row[1]] == [(0, 12, 0.25), (240, 5, 1.5)]
    assert service.gaps == ((120, 240),)
