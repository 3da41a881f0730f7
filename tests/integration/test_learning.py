"""`predictive` and `podtide record`, on live revisions."""

import asyncio
import time

from autoscaler.tools.traces.reader import read_trace
from tests.integration.rig import until

SLOT_S, PERIOD_S = 3, 15


async def test_a_pod_is_warmed_before_a_timers_request_and_released_after_it(rig):
    policy = f"recommenders: [window, backlog, {{use: forecast, slot: {SLOT_S}s, cold-start-price: 10}}]"
    app = await rig.deploy("app", {"window": "8s"}, policy=policy)
    warmed = released = 0
    for _ in range(12):
        # The timer that is being learned.
        await asyncio.sleep(PERIOD_S - (time.time() - 1) % PERIOD_S)
        warmed += bool(app.ready) and bool(released)
        await app.call()
        if warmed == 2:
            break
        began = time.monotonic()
        while app.pods and time.monotonic() - began < 8:
            await asyncio.sleep(0.1)
        released = not app.pods
    assert warmed == 2
    assert any("forecast: a request is" in event["message"] for event in app.events("Waking"))


async def test_a_recording_holds_the_load_and_replay_reads_it(rig, tmp_path):
    app = await rig.deploy()
    await asyncio.gather(*(app.call(ms=500) for _ in range(20)))
    await until(lambda: app.replicas == 0)
    done = await rig.command("record", "app", "--for=1s", "-o", tmp_path / "load.csv")
    assert (done.returncode, done.stderr) == (0, "Recorded 20 requests.\n")
    (service,) = read_trace(tmp_path / "load.csv", 0).services
    assert (service.name, service.counts.sum()) == ("app", 20)
    assert 0.5 <= service.durations.min() <= service.durations.max() < 2
    await until(lambda: "podtide.dev/ask-load" not in app.status.get("annotations", {}))
    assert "Name a new file" in (await rig.command("record", "app", "-o", tmp_path / "load.csv")).stderr
    assert "did you mean 'app'?" in (await rig.command("record", "apq")).stderr
