"""Which pods go, on the real ReplicaSet controller."""

import time

from tests.integration.rig import until

GUARDED = """
guards: [{use: metric-above, metric: activity, threshold: 50}]
scorers: [{use: lowest-metric, metric: activity}]
"""


async def test_costs_are_written_for_the_victims_alone_and_before_the_count(rig):
    app = await rig.running(4, policy=GUARDED)
    pods = app.ready
    for pod, activity in zip(pods, (30, 10, 40, 20), strict=True):
        await app.instruct(pod, activity=activity)
    began = time.time()

    await app.annotate({"min-scale": 2})
    await until(lambda: len(app.pods) == 2)

    assert app.ready == [pods[0], pods[2]]
    *costs, count = app.scaling_writes(began)
    victims = [("pods", pods[1]), ("pods", pods[3])]
    # The costs, and a second later the clearances.
    assert (sorted(costs[:2]), sorted(costs[2:]), count) == (victims, victims, ("deployments/scale", "app"))
