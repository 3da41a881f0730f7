"""An exception for one revision leaves the others working."""

import pytest

from autoscaler.controller.deletion_costs import COST_KEY, LOWEST_COST
from autoscaler.controller.inputs.pods import PodTracker
from autoscaler.controller.inputs.scraper import Scraper
from autoscaler.controller.revisions.observer import Observer
from autoscaler.controller.revisions.registry import Registry
from autoscaler.controller.status.writer import StatusWriter
from tests.controller.rig import until

GAUGE = "recommenders: [window, {use: gauge, metric: jobs, target: 1, window: 6s}]"


@pytest.fixture
def break_for(monkeypatch):
    """Makes a method raise whenever `applies` is true of its arguments. Returns the calls that did."""

    def patch(owner, name, applies):
        original, raised = getattr(owner, name), []

        def method(*args, **options):
            if applies(*args):
                raised.append(args)
                raise RuntimeError("broken")
            return original(*args, **options)

        monkeypatch.setattr(owner, name, method)
        return raised

    return patch


def three_apps(rig):
    """The bad one is in the middle, so that some other comes after it in any order."""
    apps = [rig.app(name, {"target": 1, "min-scale": 1}, pods=1, policy=GAUGE) for name in ("first", "bad", "last")]
    for app in apps:
        app.serve_metrics("jobs 0\n")
    return apps


def of_bad_pods(pods, *_):
    return "uid-bad-0" in pods.by_uid


@pytest.mark.parametrize(
    ("owner", "name", "applies"),
    [
        pytest.param(Scraper, "read_load", lambda _, key, *rest: key.name == "bad", id="scrape"),
        pytest.param(PodTracker, "direct_load", of_bad_pods, id="tick"),
        pytest.param(PodTracker, "note_requests", of_bad_pods, id="report"),
        pytest.param(Observer, "observe", lambda _, revision, now: revision.key.name == "bad", id="step"),
    ],
)
async def test_the_others_still_follow_their_load_and_metrics(rig, break_for, caplog, owner, name, applies):
    first, bad, last = three_apps(rig)
    await rig.start()
    raised = break_for(owner, name, applies)
    for app in (first, bad, last):
        app.load = 2
    await until(lambda: first.replicas == last.replicas == 2)
    for app in (first, last):
        app.serve_metrics("jobs 9\n")
    await until(lambda: first.replicas == last.replicas == 9)
    assert raised
    assert "default/bad" in caplog.text


async def test_a_revision_that_cannot_be_taken_up_does_not_stop_its_shard_being_gained(rig, break_for):
    first, bad, last = apps = three_apps(rig)
    for app in apps:
        app.edit("pods", {"metadata": {"annotations": {COST_KEY: LOWEST_COST}}}, app.pods[0])
    broken = [bad.key]
    break_for(Registry, "refresh", lambda _, key, now: key in broken)
    await rig.start()
    await until(lambda: first.status and last.status and not (first.lowest_cost or last.lowest_cost))
    assert (bad.revision, bad.lowest_cost) == (None, ["bad-0"])
    broken.clear()
    await until(lambda: bad.status and not bad.lowest_cost)


async def test_a_revision_that_cannot_be_saved_does_not_stop_a_handover(rig, break_for):
    apps = three_apps(rig)
    await rig.start()
    break_for(StatusWriter, "write", lambda _, revision: revision.key.name == "bad")
    await rig.stop()
    assert [bool(app.note("learned")) for app in apps] == [True, False, True]
