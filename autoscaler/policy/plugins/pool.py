"""The worker processes of one module. Whatever a plugin does there, the caller gets an answer or a PluginError."""

import asyncio
import os
import pickle
import sys
from contextlib import AsyncExitStack
from typing import Any

from autoscaler.policy.plugins.catalog import Plugin, PluginError
from autoscaler.policy.plugins.memory import WorkerMemory, kill
from autoscaler.policy.plugins.modules import PluginModule
from autoscaler.policy.plugins.worker import LENGTH, LOAD_DEADLINE_S, frame
from decider.engine.freshness import CALL_DEADLINE_S

MOST_WORKERS = 4


class Pool:
    def __init__(self, module: PluginModule, memory: WorkerMemory) -> None:
        self.module, self._memory = module, memory
        self._idle: list[asyncio.subprocess.Process] = []
        self._free_workers = asyncio.Semaphore(MOST_WORKERS)
        # Suspect calls, which hung or crashed a worker last time, run one at a time, so others still find a worker.
        self._suspect_turn = asyncio.Lock()
        self._closed = False

    async def open(self) -> list[Plugin]:
        worker, plugins = await self._start()
        self._idle.append(worker)
        return plugins

    async def call(self, request: object, *, suspect: bool, deadline_s: float = 0) -> Any:
        async with AsyncExitStack() as turn:
            if suspect:
                await turn.enter_async_context(self._suspect_turn)
            await turn.enter_async_context(self._free_workers)
            self._idle = [each for each in self._idle if each.returncode is None and not self._memory.has_stopped(each)]
            worker = self._idle.pop() if self._idle else (await self._start())[0]
            reply = await self._exchange(worker, request, deadline_s or CALL_DEADLINE_S)
            self._idle.append(worker)
        if self._closed:
            await self.close()
        if isinstance(reply, str):
            raise PluginError(reply)
        return reply

    async def close(self) -> None:
        self._closed, idle, self._idle = True, self._idle, []
        await asyncio.gather(*map(_kill, idle))

    async def _start(self) -> tuple[asyncio.subprocess.Process, list[Plugin]]:
        try:
            worker = await asyncio.create_subprocess_exec(
                *(sys.executable, "-Pum", "autoscaler.policy.plugins.worker", str(self._memory.most_for_one)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        except OSError as error:
            raise PluginError(f"could not be started: {error.strerror}", fatal=True) from None
        reply = await self._exchange(worker, self.module, LOAD_DEADLINE_S)
        if isinstance(reply, str):
            await _kill(worker)
            raise PluginError(reply, fatal=True)
        return worker, reply

    async def _exchange(self, worker: asyncio.subprocess.Process, request: object, deadline_s: float) -> Any:
        assert worker.stdin
        assert worker.stdout
        try:
            with self._memory.running(worker, self.module.name):
                async with asyncio.timeout(deadline_s):
                    worker.stdin.write(frame(request))
                    (length,) = LENGTH.unpack(await worker.stdout.readexactly(LENGTH.size))
                    return pickle.loads(await worker.stdout.readexactly(length))
        except BaseException as error:
            await _kill(worker)
            if not isinstance(error, Exception):
                raise
            cause = f"did not answer within {deadline_s:g}s" if isinstance(error, TimeoutError) else "ended its process"
            raise PluginError(self._memory.reason if self._memory.has_stopped(worker) else cause, fatal=True) from None


async def _kill(worker: asyncio.subprocess.Process) -> None:
    kill(worker)
    await worker.wait()
