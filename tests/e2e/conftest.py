import asyncio
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from tests.e2e.knative import ClusterError, open_knative

AT_ONCE = 8
CONFIG = {"scale-to-zero-grace-period": "6s", "allow-zero-initial-scale": "true", "enable-scale-to-zero": "true"}


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def knative():
    async with AsyncExitStack() as stack:
        try:
            opened = await stack.enter_async_context(open_knative(CONFIG))
        except ClusterError as error:
            pytest.exit(str(error), pytest.ExitCode.TESTS_FAILED)
        yield opened


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def running(request, knative):
    """A task for each selected scenario."""
    room = asyncio.Semaphore(AT_ONCE)

    async def run(scenario):
        async with room:
            await scenario(knative)

    scenarios = [item.function.scenario for item in request.session.items if hasattr(item.function, "scenario")]
    return {scenario: knative.start(run(scenario)) for scenario in scenarios}


@pytest_asyncio.fixture(loop_scope="session")
async def alone(knative, running):
    """The cluster, once no scenario is running."""
    await asyncio.gather(*running.values(), return_exceptions=True)
    return knative
