"""Starting and reaping the sandbox's processes. Process 1 inherits every orphan, so it does all the waiting itself."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

FAILED_TO_START = 128


@dataclass(frozen=True)
class Process:
    pid: int
    exit_code: asyncio.Future[int]

    async def wait(self) -> int:
        return await asyncio.shield(self.exit_code)

    def signal(self, number: int, *, children: bool = False) -> None:
        if not self.exit_code.done():
            os.kill(-self.pid if children else self.pid, number)


class Processes:
    def __init__(self) -> None:
        self._running: dict[int, Process] = {}
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def start(
        self, command: Sequence[str], env: Mapping[str, str], log: Path, prepare: Callable[[], object] | None = None
    ) -> Process:
        """`prepare` runs in the new process, before the command. A failure of either goes to the log."""
        if (pid := os.fork()) == 0:
            _exec(command, env, log, prepare)
        # Set on both sides of the fork, so that the group exists whichever runs first.
        with suppress(PermissionError):
            os.setpgid(pid, pid)
        self._running[pid] = Process(pid, asyncio.get_running_loop().create_future())
        return self._running[pid]

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if process := self._running.pop(ended[0], None):
                    # As in a container, children end with the main process.
                    with suppress(ProcessLookupError):
                        process.signal(signal.SIGKILL, children=True)
                    code = os.waitstatus_to_exitcode(ended[1])
                    process.exit_code.set_result(code if code >= 0 else 128 - code)


def _exec(command: Sequence[str], env: Mapping[str, str], log: Path, prepare: Callable[[], object] | None) -> NoReturn:
    try:
        os.setpgid(0, 0)
        for ignored in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        os.dup2(output, 1)
        os.dup2(output, 2)
        if prepare:
            prepare()
        os.execvpe(command[0], list(command), env)
    except Exception as error:
        os.write(2, f"cannot start {command[0]}: {error}\n".encode())
    finally:
        os._exit(FAILED_TO_START)
