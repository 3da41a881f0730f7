import asyncio

from tests.e2e.service import until
from tests.e2e.together import together
from tests.integration.rig import throughout


@together
async def test_the_activator_leaves_the_path_while_there_is_room_and_returns_before_zero(knative):
    settings = {"target": 10, "target-burst-capacity": 5, "max-scale": 1}
    async with knative.service("path", settings) as service:
        revision = service.first
        for clients, path in ((1, "direct"), (9, "proxied"), (1, "direct")):
            await service.load(clients, ms=500)
            await until(lambda path=path: getattr(revision, path))
            await service.answers(6)
        await service.load(0)
        await until(lambda: revision.proxied)
        assert revision.replicas == 1
        await until(lambda: revision.at_zero)
        assert await service.call()


async def settles_at_two_pods(knative, name, burst_capacity):
    """Five requests at three for each pod. Counted twice they would ask for four pods, and not counted for one."""
    settings = {"target": 3, "target-burst-capacity": burst_capacity, "podtide.dev/profile": "kpa"}
    async with knative.service(name, settings) as service:
        revision = service.first
        await service.load(5, ms=500)
        await service.answers(80)
        await until(lambda: len(revision.pods) == revision.replicas == 2)
        await throughout(lambda: revision.replicas == 2, 10)
        assert revision.proxied if burst_capacity else revision.direct


@together
async def test_requests_through_the_activator_count_once(knative):
    await settles_at_two_pods(knative, "count-proxied", -1)


@together
async def test_requests_straight_to_pods_count(knative):
    await settles_at_two_pods(knative, "count-direct", 0)


@together
async def test_it_scales_on_requests_per_second(knative):
    async with knative.service("rps", {"metric": "rps", "target": 4, "target-burst-capacity": 0}) as service:

        async def ten_a_second():
            while True:
                calls.append(knative.start(service.call()))
                await asyncio.sleep(0.1)

        calls = []
        sender = knative.start(ten_a_second())
        try:
            await service.answers(80)
            await until(lambda: len(service.first.pods) == service.first.replicas == 3)
        finally:
            sender.cancel()
            await asyncio.gather(*calls)


@together
async def test_a_guard_holds_the_working_pod_and_the_idle_one_goes(knative):
    policy = "guards: [{use: metric-above, metric: activity, threshold: 0}]"
    async with knative.service("guarded", {"min-scale": 2, "podtide.dev/policy": policy}) as service:
        revision = service.first
        await until(lambda: len(revision.pods) == 2)
        working = await service.call(background=600)
        await revision.annotate({"min-scale": 0})
        await until(lambda: revision.pods == {working} and revision.condition("ScaleDownAllowed")[0] == "False")
        await throughout(lambda: revision.pods == {working}, 20)

        assert await service.call(background=0) == working
        await until(lambda: revision.at_zero)
