"""The longest scenario, in the file that sorts first so that it starts first."""

from tests.e2e.service import until
from tests.e2e.together import together


@together
async def test_ten_cycles_of_zero_burst_and_zero_lose_no_request(knative):
    settings = {"initial-scale": 0, "max-scale": 4, "target-burst-capacity": 0}
    async with knative.service("cycles", settings, concurrency=2) as service:
        revision = service.first
        for _ in range(10):
            await until(lambda: revision.at_zero)
            assert revision.proxied
            await service.load(8)
            await until(lambda: len(revision.pods) > 1 and revision.direct)
            await service.answers(16)
            await service.load(0)
        await until(lambda: revision.at_zero)
