import pytest

from tests.integration.rig import open_rig, until
from tests.integration.shards import balanced


@pytest.fixture
async def rig(sandbox):
    async with open_rig(sandbox) as opened:
        # The test before this one may have killed or replaced some of podtide's pods.
        await until(lambda: all(pod.ready and pod.active for pod in opened.system_pods.all()), 90)
        await until(sandbox.is_installed, 90)
        await balanced(opened)
        yield opened
