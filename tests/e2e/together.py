"""Scenarios mostly wait, so those that leave the rest of the cluster alone run at the same time."""

import pytest

in_session = pytest.mark.asyncio(loop_scope="session")


def together(scenario):
    """Make a test that reports on `scenario`, which the fixture `running` starts along with the others."""

    async def test(running):
        await running[scenario]

    test.scenario = scenario
    return in_session(pytest.mark.timeout(1200)(test))
