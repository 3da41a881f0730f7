"""What every fault is injected into: an app under traffic, one of whose pods is working."""

import signal
from contextlib import asynccontextmanager, contextmanager

from tests.integration.rig import SYSTEM, until

GUARDED = "guards: [{use: metric-above, metric: activity}]\n"


@asynccontextmanager
async def under_traffic(rig):
    """Afterwards the app has to scale both ways with no help, with its working pod kept and no request failed."""
    app = await rig.running(3, policy=GUARDED)
    app.worker = app.ready[0]
    await app.instruct(app.worker, background=600)
    await app.load(3)
    yield app
    await app.scale_to(1)
    await until(lambda: len(app.pods) == 1)
    assert app.ready == [app.worker]
    await app.scale_to(2)
    await until(lambda: len(app.ready) == 2)
    await app.load(0)
    assert not app.failures


@contextmanager
def paused(rig, *pods):
    for pod in pods:
        rig.sandbox.signal_pod(SYSTEM, pod, signal.SIGSTOP)
    try:
        yield
    finally:
        for pod in pods:
            rig.sandbox.signal_pod(SYSTEM, pod, signal.SIGCONT)


def names(rig, component):
    return [pod.key.name for pod in rig.podtide(component)]
