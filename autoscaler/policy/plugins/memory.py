"""Keeps the controller and all plugins' workers together within the container's memory limit.

Past that limit the kernel would kill the whole container, so a worker is stopped first.
"""

import asyncio
import math
import mmap
import os
import signal
from asyncio.subprocess import Process
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from autoscaler.kube.quantities import format_memory

MOST_WORKER_BYTES = 512 * 2**20
# The rest is for code, sockets, and what workers take between two checks.
SHARE_OF_LIMIT = 0.75
# A controller that is large itself still runs its plugins.
LEAST_SHARE_OF_LIMIT = 0.1
BUSY_CHECK_S = 0.01
IDLE_CHECK_S = 1.0


class WorkerMemory:
    def __init__(self, memory_limit: float = math.inf) -> None:
        self._limit = memory_limit
        self.most_for_one = int(min(MOST_WORKER_BYTES, memory_limit / 2))
        # Each worker, and the module of its plugins.
        self._modules: dict[Process, str] = {}
        self._busy: set[Process] = set()
        self._stopped: WeakSet[Process] = WeakSet()
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def running(self, worker: Process, module: str) -> Iterator[None]:
        """Watches the worker closely during a call. Its threads may grow at other times too, so checks go on."""
        if self._limit < math.inf:
            self._modules[worker] = module
            self._busy.add(worker)
            self._check_within(BUSY_CHECK_S)
        try:
            yield
        finally:
            self._busy.discard(worker)

    def has_stopped(self, worker: Process) -> bool:
        return worker in self._stopped

    @property
    def reason(self) -> str:
        return (
            f"was stopped, since plugins took more memory than the controller's limit of {format_memory(self._limit)} "
            "leaves them; use less, or raise that limit"
        )

    def _check_within(self, delay_s: float) -> None:
        loop = asyncio.get_running_loop()
        if self._timer is None or self._timer.when() > loop.time() + delay_s:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(delay_s, self._check)

    def _check(self) -> None:
        self._timer = None
        self._modules = {worker: module for worker, module in self._modules.items() if worker.returncode is None}
        sizes = {worker: _private_bytes(worker.pid) for worker in self._modules}
        room = max(self._limit * SHARE_OF_LIMIT - _private_bytes(os.getpid()), self._limit * LEAST_SHARE_OF_LIMIT)
        while sum(sizes.values()) > room:
            # A worker that is idle, and not its module's last, goes without anyone noticing.
            worker = max(sizes, key=lambda each: (self._is_spare(each), sizes[each]))
            del sizes[worker], self._modules[worker]
            self._stopped.add(worker)
            kill(worker)
        if self._modules:
            self._check_within(BUSY_CHECK_S if self._busy else IDLE_CHECK_S)

    def _is_spare(self, worker: Process) -> bool:
        return worker not in self._busy and list(self._modules.values()).count(self._modules[worker]) > 1


def kill(worker: Process) -> None:
    """Kills the worker's whole process group, since a plugin may have started programs."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.pid, signal.SIGKILL)


def _private_bytes(pid: int) -> int:
    with suppress(OSError):
        _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_bytes().split()
        return (int(resident) - int(shared)) * mmap.PAGESIZE
    return 0
