"""The activator that leads a revision with containerConcurrency stalls, and then dies."""

import asyncio
import signal

from autoscaler.wire.placement import ranked
from tests.faults.scene import paused
from tests.integration.rig import SYSTEM, throughout, until
from tests.integration.shards import balanced


async def test_a_stalled_leader_is_waited_for_and_a_dead_one_is_replaced_without_the_api_server(rig):
    app = await rig.running(1, container_concurrency=1)
    await app.scale_to(1)
    leader, second = ranked(app.key, rig.podtide("activator"))
    await until(lambda: app.routed == {leader.key.name, second.key.name})
    url = f"http://127.0.0.1:{rig.sandbox.forward(second.ip, app.routed_ports[second.key.name])}/"

    async def through_second():
        async with rig.web.get(url, headers=app.headers) as reply:
            return reply.status

    assert await through_second() == 200
    with paused(rig, leader.key.name):
        waiting = []
        # A later request would be served if the second had taken over meanwhile.
        for _ in range(3):
            waiting.append(rig.start(through_second()))
            await throughout(lambda: not any(each.done() for each in waiting), 1.5)
    assert await asyncio.gather(*waiting) == [200] * 3

    rig.sandbox.signal("kube-apiserver", signal.SIGSTOP)
    try:
        rig.sandbox.signal_pod(SYSTEM, leader.key.name, signal.SIGKILL)
        # The first may be on its way to the leader as it dies.
        statuses = [await through_second() for _ in range(20)]
        assert statuses[1:] == [200] * 19
    finally:
        rig.sandbox.signal("kube-apiserver", signal.SIGCONT)
    await until(lambda: any(pod.key == leader.key and pod.ready and pod != leader for pod in rig.system_pods.all()))
    await balanced(rig)
