"""What a revision's next controller still knows."""

import asyncio
import base64
import json
import time
import zlib

from autoscaler.controller.revisions.saved import LEARNED_KEY, TIMERS_KEY
from autoscaler.kube.resources import POD_AUTOSCALERS
from tests.faults.scene import GUARDED
from tests.integration.rig import throughout, until

# As the first version of each format wrote them.
TIMERS_1 = '{"version":1,"good_annotations":{"autoscaling.knative.dev/min-scale":"2"}}'


def stored(app, key=TIMERS_KEY):
    return app.status.get("annotations", {}).get(key)


def learned(app):
    (state,) = json.loads(zlib.decompress(base64.b64decode(stored(app, LEARNED_KEY))))["states"].values()
    return state


async def test_no_dip_under_load_and_a_busy_last_pod_stays(rig):
    loaded = await rig.deploy("loaded", {"target": 1, "max-scale": 7})
    busy = await rig.deploy("busy", policy=GUARDED)
    worker = await busy.call(background=600)
    await loaded.load(8, ms=500)
    await until(lambda: len(loaded.ready) == 7 and worker in busy.says("ScaleDownAllowed"))
    began = time.time()
    await rig.restart("controller")
    await throughout(lambda: busy.ready == [worker], 10)
    assert not loaded.scaling_writes(began)
    assert not loaded.failures


async def test_a_delay_and_a_holds_age_run_on_through_a_restart(rig):
    delayed = await rig.deploy("delayed", {"target": 1, "max-scale": 3, "scale-down-delay": "50s", "min-scale": 1})
    held = await rig.running(2, "held", policy=GUARDED + "max-hold: 45s")
    for pod in held.ready:
        await held.instruct(pod, background=600)
    await held.scale_to(1)
    await delayed.load(4, ms=500)
    await until(lambda: len(delayed.ready) == 3)
    await delayed.load(0)
    await until(lambda: stored(delayed) and stored(held))
    (count, last_asked_at), *_ = json.loads(stored(delayed))["peaks"]
    (held_since,) = json.loads(stored(held))["holds"].values()
    assert count >= 3

    await rig.restart("controller")
    restarted_at = time.time()
    await throughout(
        lambda: (delayed.replicas, held.replicas) == (3, 2), min(held_since + 44, last_asked_at + 49) - time.time()
    )
    # Timers that had begun again would end later than this.
    await until(lambda: held.replicas == 1, restarted_at + 40 - time.time())
    await until(lambda: delayed.replicas < 3, restarted_at + 45 - time.time())
    await until(lambda: not stored(held))


async def test_what_was_learned_and_the_last_good_policy_survive(rig):
    app = await rig.deploy(policy=GUARDED + "recommenders: [window, backlog, {use: forecast, slot: 2s}]")
    worker = await app.call(background=600)
    await app.load(1)
    await app.annotate({"podtide.dev/policy": "guards: [oops"})
    await until(lambda: stored(app))
    await until(lambda: len(app.answered_by) > 70)
    await app.load(0)

    await rig.restart("controller")
    await until(lambda: stored(app, LEARNED_KEY))
    first = learned(app)["arrivals"]
    assert first["active_slots"] >= 3
    await throughout(lambda: app.ready == [worker], 10)
    await rig.restart("controller")
    await until(lambda: learned(app)["arrivals"]["slots_seen"] > first["slots_seen"])
    assert learned(app)["arrivals"]["active_slots"] >= first["active_slots"]


async def test_stored_state_is_read_and_unreadable_state_is_reported(rig):
    old, spoiled = await asyncio.gather(
        *(rig.deploy(name, {"podtide.dev/profile": "predictive"}) for name in ("old", "spoiled"))
    )
    async with rig.scaled("controller", 0):
        await old.annotate({"min-scale": "many"})
        for app, notes in (
            (old, {TIMERS_KEY: TIMERS_1}),
            (spoiled, {TIMERS_KEY: '{"version":9}', LEARNED_KEY: "AAAA"}),
        ):
            await rig.api.patch(POD_AUTOSCALERS.path(*app.key, "status"), {"status": {"annotations": notes}})
    await until(lambda: old.replicas == 2 and len({each["message"] for each in spoiled.events("UnreadableState")}) == 2)
    assert await spoiled.call()
    await until(lambda: not stored(spoiled))
