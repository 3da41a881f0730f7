"""The kubectl on PATH, on the cluster that KUBECONFIG names."""

import asyncio
import shutil
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager


@asynccontextmanager
async def running_kubectl(*words):
    assert shutil.which("kubectl"), "this test needs kubectl on PATH"
    process = await asyncio.create_subprocess_exec("kubectl", *words, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def kubectl(*words):
    async with running_kubectl(*words) as process, asyncio.timeout(60):
        output, errors = await process.communicate()
    assert process.returncode == 0, errors.decode()
    return output.decode()
