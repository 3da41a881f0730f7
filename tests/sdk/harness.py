"""Real workers on loopback, called as podtide calls them. conftest.py has the fixtures `pod` and `redis_url`.

async def test_it(pod, redis_url):
    jobs = Jobs(redis_url, library.send)
    pod.start(*library.command, REDIS_URL=redis_url)
    await jobs.send("a")
    await pod.reports(1)
    await pod.drain()
    await jobs.finish("a")
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections import namedtuple
from contextlib import suppress
from pathlib import Path

import aiohttp
from podtide_app._table import path_for
from redis import Redis

from tests.cli.run import ROOT
from tests.integration.rig import until
from tests.signals.servers import free_port

PYTHONPATH = f"{ROOT}/sdk:{ROOT}/tests/sdk/apps"
Run = namedtuple("Run", "job pod pid")


class Pod:
    """Processes that share one port of podtide-app."""

    def __init__(self):
        self.port, self.processes = free_port(), []
        # A run that was killed may have left a drain behind.
        Path(path_for(self.port)).unlink(missing_ok=True)
        self.name = f"pod-{self.port}"
        self.env = {
            "PODTIDE_APP_ADDRESS": f"127.0.0.1:{self.port}",
            "POD_NAME": self.name,
            "PYTHONPATH": PYTHONPATH,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def start(self, *command, pipes=False, **env):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1} if pipes else {}
        env = os.environ | self.env | env
        self.processes.append(subprocess.Popen(list(map(str, command)), env=env, start_new_session=True, **streams))
        return self.processes[-1]

    def kill(self):
        """As when its containers die. The pod, and so a drain, lasts."""
        while self.processes:
            with self.processes.pop() as process, suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        Path(path_for(self.port)).unlink(missing_ok=True)

    async def call(self, method, path):
        """The status and the text. The status is None if nothing answers."""
        try:
            async with aiohttp.request(method, f"http://127.0.0.1:{self.port}{path}") as reply:
                return reply.status, await reply.text()
        except aiohttp.ClientError as error:
            return None, str(error)

    async def jobs(self):
        """One scrape, or None if it fails."""
        status, page = await self.call("GET", "/metrics")
        return float(page.split()[-1]) if status == 200 else None

    async def reports(self, jobs):
        await self._until(self.jobs, jobs)

    async def drain(self):
        """Returns once the drain is acknowledged."""
        await self._until(lambda: self.call("PUT", "/drain"), (200, ""))

    async def resume(self):
        await self._until(lambda: self.call("DELETE", "/drain"), (200, ""))

    async def _until(self, ask, wanted):
        deadline = asyncio.get_running_loop().time() + 90
        while (answer := await ask()) != wanted:
            assert asyncio.get_running_loop().time() < deadline, f"{answer}, and not {wanted}"
            await asyncio.sleep(0.05)


class Jobs:
    """The test's side of apps/gate.py. `server` and `headers` are for an app that takes jobs over HTTP."""

    def __init__(self, url, send, server=None, headers=None):
        self.url, self.server, self.headers, self.sent = url, server, headers or {}, []
        self.redis, self._send = Redis.from_url(url, decode_responses=True, socket_timeout=90), send

    @property
    def started(self):
        return [Run(job, pod, int(pid)) for job, pod, pid in map(str.split, self.redis.lrange("started", 0, -1))]

    @property
    def finished(self):
        return self.redis.lrange("finished", 0, -1)

    async def send(self, *jobs):
        for job in jobs:
            self.sent.append(job)
            await asyncio.to_thread(self._send, self, job)

    def release(self, *names):
        """Let these jobs end, or all jobs of these pods from now on."""
        for name in names:
            self.redis.set(f"open-{name}", 1)

    async def finish(self, *jobs):
        self.release(*jobs)
        await until(lambda: set(jobs) <= set(self.finished))

    async def each_ran_once(self):
        await self.finish(*self.sent)
        assert sorted(run.job for run in self.started) == sorted(self.finished) == sorted(self.sent)
