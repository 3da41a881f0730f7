"""Several revisions' timers through a restart, and stored state that the next controller finds."""

import json

from autoscaler.controller.revisions.saved import LEARNED_KEY, TIMERS_KEY
from autoscaler.runtime import clock
from tests.controller.rig import throughout, until
from tests.controller.surroundings import GUARDED, deploy, scale_to, set_activity

# As the first version of the format wrote it.
TIMERS_1 = '{"version":1,"good_annotations":{"autoscaling.knative.dev/min-scale":"2"}}'


async def test_a_delay_and_a_guards_hold_run_on_through_a_restart(rig):
    delayed = deploy(rig, 1, "delayed", {"target": 1, "max-scale": 3, "scale-down-delay": "50s"})
    held = deploy(rig, 2, "held", policy=GUARDED + "max-hold: 45s")
    set_activity(held, 100)
    await rig.start()
    scale_to(held, 1)
    delayed.load = 4
    await until(lambda: len(delayed.pods) == 3)
    delayed.load = 0
    await until(lambda: delayed.note("state") and held.note("state"))
    (count, last_asked_at), *_ = json.loads(delayed.note("state"))["peaks"]
    (held_since,) = json.loads(held.note("state"))["holds"].values()
    assert count >= 3

    await rig.restart()
    restarted_at = clock.now()
    await throughout(
        lambda: (delayed.replicas, held.replicas) == (3, 2), min(held_since + 44, last_asked_at + 49) - clock.now()
    )
    # Timers that had begun again would end later than this.
    await until(lambda: held.replicas == 1, restarted_at + 40 - clock.now())
    await until(lambda: delayed.replicas < 3, restarted_at + 45 - clock.now())
    await until(lambda: not held.note("state"))


async def test_stored_state_is_read_and_unreadable_state_is_reported(rig):
    old, spoiled = (deploy(rig, 0, name, {"podtide.dev/profile": "predictive"}) for name in ("old", "spoiled"))
    await rig.start()
    await rig.stop()
    old.annotate({"min-scale": "many"})
    for app, notes in ((old, {TIMERS_KEY: TIMERS_1}), (spoiled, {TIMERS_KEY: '{"version":9}', LEARNED_KEY: "AAAA"})):
        app.edit("podautoscalers", {"status": {"annotations": notes}})
    await rig.start()
    await until(lambda: old.replicas == 2 and len(set(spoiled.events("UnreadableState"))) == 2)
    spoiled.load = 1
    await until(lambda: spoiled.pods and not spoiled.note("state"))
