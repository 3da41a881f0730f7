"""What a revision's next controller still knows."""

import base64
import json
import time
import zlib

from autoscaler.controller.revisions.saved import LEARNED_KEY, TIMERS_KEY
from tests.faults.scene import GUARDED
from tests.integration.rig import throughout, until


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
