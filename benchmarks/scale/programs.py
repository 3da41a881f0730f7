"""Runs podtide's programs, of this checkout or of another, on the in-memory API server."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp.test_utils import RawTestServer

from benchmarks.scale.world import SYSTEM
from tests.in_memory.api_server import ApiServer
from tests.in_memory.http import handler


def add_bin_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bin", type=Path, default=Path(sys.executable).parent, help="where podtide's programs are")


@asynccontextmanager
async def running(command: Sequence[str | Path], store: ApiServer, **variables: str) -> AsyncIterator[int]:
    """Gives the process's id."""
    async with RawTestServer(handler(store), host="127.0.0.1") as api:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "users": [{"name": "u", "user": {}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{api.port}"}}],
        }
        with tempfile.NamedTemporaryFile("w") as kubeconfig:
            print(json.dumps(config), file=kubeconfig, flush=True)
            env = os.environ | {"KUBECONFIG": kubeconfig.name, "POD_NAMESPACE": SYSTEM, **variables}
            process = await asyncio.create_subprocess_exec(*command, env=env, stderr=subprocess.DEVNULL)
            try:
                yield process.pid
            finally:
                process.kill()
                await process.wait()
