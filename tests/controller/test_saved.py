"""What one controller leaves in the status for the next."""

import json

import pytest

from autoscaler.controller.revisions.saved import LATE_S, LEARNED_KEY, TIMERS_KEY
from autoscaler.runtime import clock
from tests.controller.rig import throughout, until

GAUGE = "recommenders: [{use: gauge, metric: jobs, target: 1, window: 60s}]"


async def restart(rig):
    await rig.stop()
    await rig.start()


def store_note(app, key, text):
    app.edit("podautoscalers", {"status": {"annotations": {key: text}}})


async def held(rig):
    app = rig.app(pods=1, policy="max-hold: 60s")
    app.pin("app-0")
    await rig.start()
    await until(lambda: app.note("state"))
    return app


async def test_a_hold_keeps_its_age_over_a_restart_and_is_erased_with_its_pod(rig):
    app = await held(rig)
    since = json.loads(app.note("state"))["holds"]["uid-app-0"]
    await throughout(lambda: app.replicas == 1, 30)
    await restart(rig)
    await until(lambda: app.replicas == 0)
    assert 60 <= clock.now() - since < 65
    app.converge()
    await until(lambda: not app.note("state"))


async def test_the_scale_down_delay_does_not_begin_again_after_a_restart(rig):
    app = await rig.running(1, settings={"target": 1, "max-scale": 2, "scale-down-delay": "60s"})
    app.load = 2
    await until(lambda: app.replicas == 2)
    app.converge()
    app.load = 0
    pods, at = json.loads(await until(lambda: app.note("state")))["peaks"][0]
    await restart(rig)
    await until(lambda: app.replicas == 1, 80)
    assert pods == 2
    assert 60 <= clock.now() - at < 65


async def test_a_bad_annotation_keeps_its_last_good_value_over_a_restart(rig):
    app = await rig.running(2)
    app.annotate({"min-scale": "two"})
    await until(lambda: app.note("state"))
    await restart(rig)
    await throughout(lambda: app.replicas == 2, 20)
    app.annotate({"min-scale": 2})
    await until(lambda: not app.note("state"))


async def test_a_plugins_state_is_written_on_leaving_and_read_back(rig):
    app = await rig.running(1, policy=GAUGE)
    app.serve_metrics("jobs 3\n")
    await until(lambda: app.replicas == 3)
    app.converge()
    app.serve_metrics("jobs 0\n")
    await throughout(lambda: not app.note("learned"), 5)
    await restart(rig)
    await throughout(lambda: app.replicas == 3, 45)
    await until(lambda: app.replicas < 3)


@pytest.mark.parametrize(("after_s", "taken_up"), [(1, True), (LATE_S + 1, False)])
async def test_a_predecessors_last_write_counts_only_just_after_the_shard_is_gained(rig, after_s, taken_up):
    app = await held(rig)
    await restart(rig)
    ours = app.note("state")
    await throughout(lambda: app.note("state") == ours, after_s)
    store_note(app, TIMERS_KEY, json.dumps({"version": 1, "holds": {"uid-app-0": int(clock.now()) - 1000}}))
    if taken_up:
        await until(lambda: app.replicas == 0, 15)
    else:
        await until(lambda: app.note("state") == ours, 1)
        await throughout(lambda: app.replicas == 1, 15)


@pytest.mark.parametrize(("key", "text"), [(TIMERS_KEY, '{"version":2}'), (TIMERS_KEY, "{"), (LEARNED_KEY, "AAAA")])
async def test_an_unreadable_value_is_reported_and_replaced(rig, key, text):
    app = rig.app(settings={"min-scale": 2}, pods=1)
    store_note(app, key, text)
    await rig.start()
    (message,) = await until(lambda: app.events("UnreadableState"))
    assert message.startswith(f"status annotation {key} cannot be read")
    assert app.replicas == 2
    await rig.stop()
    assert key not in app.status["annotations"]
