"""`podtide record`, on a live revision."""

import asyncio

from autoscaler.tools.traces.reader import read_trace
from tests.integration.rig import until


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
