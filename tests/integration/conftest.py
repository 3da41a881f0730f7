import pytest

from tests.integration.rig import open_rig


@pytest.fixture
async def rig(sandbox):
    async with open_rig(sandbox) as opened:
        yield opened
