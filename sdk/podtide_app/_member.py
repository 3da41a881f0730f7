"""This process's row in the pod's table."""

from __future__ import annotations

import fcntl
import os
import threading

from podtide_app._table import FETCHES, Table, address, open_file


class Member:
    def __init__(self) -> None:
        _, port = address()
        self.table = Table(open_file(port), port)
        _tables.append(self.table)
        self._row = self.table.join()
        self._fetches = 0

    def start_job(self) -> None:
        with _lock:
            self.table.started[self._row] += 1

    def finish_job(self) -> None:
        with _lock:
            # A forked child can leave a block that its parent entered.
            if self is _current:
                self.table.finished[self._row] += 1

    def start_fetch(self) -> bool:
        with _lock:
            if self.table.drain[0]:
                return False
            self._fetches += 1
            self.table.lock(FETCHES, fcntl.LOCK_SH)
            # The server sets the flag and then tests the lock, so one of the two always sees the other.
            if self.table.drain[0]:
                self.finish_fetch()
                return False
            return True

    def finish_fetch(self) -> None:
        with _lock:
            self._fetches -= 1
            if self is _current and not self._fetches:
                self.table.lock(FETCHES, fcntl.LOCK_UN)


# Reentrant, since a signal handler or a finalizer may start or finish a job.
_lock = threading.RLock()
_current: Member | None = None
# Keeps inherited tables from being collected.
_tables: list[Table] = []


def member() -> Member:
    global _current
    with _lock:
        if _current is None:
            _current = Member()
        return _current


def _forget_parent() -> None:
    global _current, _lock
    _current, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_forget_parent)
