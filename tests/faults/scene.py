"""What every fault is injected into: an app under traffic, one of whose pods is working."""

import signal
from contextlib import asynccontextmanager, contextmanager

from autoscaler.wire.placement import shard_of
from tests.integration.rig import SYSTEM, until

GUARDED = "guards: [{use: metric-above, metric: activity}]\n"


@asynccontextmanager
async def under_traffic(rig):
    """Afterwards the app has to scale both ways with no help, with its working pod kept and no request failed."""
    await until(lambda: [pod.ready for pod in rig.system_pods.all()] == [True] * 4)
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


def holders(rig):
    """The pod that holds each shard."""
    leases = rig.leases.all()
    members = {lease.holder for lease in leases if lease.kind == "member"}
    return {
        int(lease.key.name.removeprefix("shard-")): lease.holder.rpartition(".")[0]
        for lease in leases
        if lease.kind == "shard" and lease.holder in members
    }


def owner(app):
    return holders(app.rig).get(shard_of(app.key))


async def balanced(rig, controllers=2):
    def shares():
        held = list(holders(rig).values())
        return [held.count(pod) for pod in set(held)]

    await until(lambda: sum(shares()) == 16 and len(shares()) == controllers and max(shares()) - min(shares()) <= 1)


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
