"""What a pod's processes share: one small file in /dev/shm, which stays writable under a read-only root file system.

The file holds 64-bit words: the drain flag, and for each process a row of jobs started and jobs finished. A process
holds a POSIX lock on its row. The kernel drops the lock when the process dies, and a forked child does not inherit it.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import re
import socket
import sys
import tempfile
from contextlib import suppress

ROWS = 4096
# Bytes to lock, after those of the rows. Every process of the app shares MEMBERS, and FETCHES while it fetches.
MEMBERS, FETCHES, SERVER = range(ROWS, ROWS + 3)
_LINUX = sys.platform == "linux"
_DIRECTORY = "/dev/shm" if _LINUX else tempfile.gettempdir()


def address() -> tuple[str, int]:
    """Where to listen. It comes from the environment, so that every process finds the same table."""
    text = os.environ.get("PODTIDE_APP_ADDRESS", ":8081")
    found = re.fullmatch(r"([\w.-]*):([0-9]{1,5})", text)
    if not found or not 0 < int(found[2]) < 65536:
        raise ValueError(f"podtide-app: PODTIDE_APP_ADDRESS is {text!r}; write it as ':8081' or '127.0.0.1:8081'")
    return found[1], int(found[2])


def path_for(port: int) -> str:
    # The host name is the pod's. Pods with hostIPC share the directory.
    return f"{_DIRECTORY}/podtide-app-v1-{socket.gethostname()}-{port}"


def open_file(port: int) -> int:
    path = path_for(port)
    try:
        if not os.path.exists(path):
            # The file appears whole, and open to containers that run as other users.
            with tempfile.NamedTemporaryFile(dir=_DIRECTORY, buffering=0) as new, suppress(FileExistsError):
                new.write(bytes(8 * (1 + 2 * ROWS)))
                os.fchmod(new.fileno(), 0o666)
                os.link(new.name, path)
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except OSError as error:
        remedy = f"mount one writable emptyDir at {_DIRECTORY} in each of the pod's containers"
        raise OSError(error.errno, f"podtide-app cannot open {path}: {error.strerror}; {remedy}") from None


class Table:
    """Must never be closed or collected: closing any descriptor of a file drops all of the process's locks on it."""

    def __init__(self, descriptor: int, port: int) -> None:
        self.descriptor, self.port = descriptor, port
        words = memoryview(mmap.mmap(descriptor, 0)).cast("Q")
        self.drain, self.started, self.finished = words[:1], words[1 : 1 + ROWS], words[1 + ROWS :]
        status = os.fstat(descriptor)
        self._identity = f"{status.st_dev}.{status.st_ino}"

    def lock(self, byte: int, how: int) -> bool:
        try:
            fcntl.lockf(self.descriptor, how, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def is_held(self, byte: int, against: int = fcntl.LOCK_EX) -> bool:
        """Whether another process has locked the byte. Only for a byte that this process does not hold."""
        if not self.lock(byte, against | fcntl.LOCK_NB):
            return True
        self.lock(byte, fcntl.LOCK_UN)
        return False

    def join(self) -> int:
        """Take a free row for this process."""
        if _LINUX:
            # Containers always share abstract sockets, even if each has a /dev/shm of its own. See `is_split`.
            self._mark = socket.socket(socket.AF_UNIX)
            self._mark.bind(f"\0podtide-app/{self.port}/{self._identity}/{os.urandom(8).hex()}")
        self.lock(MEMBERS, fcntl.LOCK_SH)
        for row in range(ROWS):
            if self.lock(row, fcntl.LOCK_EX | fcntl.LOCK_NB):
                self.finished[row] = self.started[row]
                return row
        raise OSError(f"podtide-app counts jobs in at most {ROWS} processes at once; run fewer in one pod")

    def is_split(self) -> bool:
        """Whether a process of the pod counts its jobs in another file."""
        if not _LINUX:
            return False
        with open("/proc/net/unix", encoding="latin-1") as sockets:
            return bool(set(re.findall(rf"@podtide-app/{self.port}/([0-9.]+)/", sockets.read())) - {self._identity})

    def jobs(self) -> int:
        """Counts the jobs that start meanwhile too, so that one that passes between processes is never missed."""
        finished, started = self.finished.tolist(), self.started.tolist()
        busy = [row for row in range(ROWS) if started[row] != finished[row]]
        running = sum(started[row] - finished[row] for row in busy if self.is_held(row, fcntl.LOCK_SH))
        return running + sum(self.started) - sum(started)
