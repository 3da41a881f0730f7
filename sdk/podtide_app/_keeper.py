"""Starts the pod's server, and starts it again if it dies. Whichever process binds the port does so."""

from __future__ import annotations

import fcntl
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

from podtide_app._member import member
from podtide_app._table import SERVER, address

_START_S = 15.0
_CHECK_S = 0.25
_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from podtide_app._server import main; main(*sys.argv[2:])"
_keeping = False
_listeners: set[socket.socket] = set()


def serve() -> None:
    """Answer podtide on port 8081 for all of the pod's processes. Any of them may call this, any number of times.

    Raises OSError if the port does not answer within 15 s, as when another program has it.
    """
    deadline, reason = time.monotonic() + _START_S, "its server ended at once"
    while not _is_served():
        if time.monotonic() > deadline:
            raise OSError(
                f"podtide-app cannot serve port {address()[1]}: {reason}. Free the port, or set PODTIDE_APP_ADDRESS "
                "and the policy's ports to another. Containers that use podtide-app must share one /dev/shm."
            )
        try:
            _start_server()
        except (OSError, subprocess.SubprocessError) as error:
            reason = str(error)
            time.sleep(_CHECK_S / 5)
    if not _keeping:
        if member().table.drain[0]:
            logging.getLogger("podtide_app").warning("This pod is draining: no job is fetched until DELETE /drain")
        _start_keeping()


def _is_served() -> bool:
    return member().table.is_held(SERVER, fcntl.LOCK_SH)


def _start_server() -> None:
    host, port = address()
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.create_server((host, port), family=family, dualstack_ipv6=both) as listener:
        _listeners.add(listener)
        try:
            passed = (listener.fileno(), member().table.descriptor)
            root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
            command = [sys.executable, "-ISc", _PROGRAM, root, *map(str, passed)]
            # In its own session, so that a signal to the app's process group leaves it answering for the last jobs.
            null = subprocess.DEVNULL
            subprocess.run(command, stdin=null, stdout=null, pass_fds=passed, start_new_session=True, check=True)
        finally:
            _listeners.discard(listener)


def _keep() -> None:
    while True:
        time.sleep(_CHECK_S)
        # While this fails so do scrapes, and podtide holds the pod and says why.
        with suppress(OSError, subprocess.SubprocessError):
            if not _is_served():
                _start_server()


def _start_keeping() -> None:
    global _keeping
    _keeping = True
    threading.Thread(target=_keep, name="podtide-app", daemon=True).start()


def _after_fork() -> None:
    # A copy of the listener would keep the port bound, with nobody answering, once the server has died.
    while _listeners:
        _listeners.pop().close()
    if _keeping:
        _start_keeping()


os.register_at_fork(after_in_child=_after_fork)
