"""The process that makes a sandbox's namespaces, and removes its folder when the sandbox ends, however that happens.

The supervisor's one child is process 1 of the new PID namespace. When that child dies the kernel kills all the
rest, and the network and the mounts go with them.
"""

import json
import os
import shutil
import signal
import socket
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from autoscaler.sandbox import linux
from autoscaler.sandbox.errors import unsupported
from autoscaler.sandbox.folders import Folder

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def supervise(folder: Folder, control: socket.socket, gateway: socket.socket) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {*STOP_SIGNALS, signal.SIGCHLD})
    try:
        linux.become_root_of_own_users()
        linux.unshare(linux.NEW_PIDS)
    except OSError as error:
        _refuse(control, error)
    if (first := os.fork()) == 0:
        _run_as_init(folder, control, gateway)
    while os.waitpid(first, os.WNOHANG)[0] == 0:
        if signal.sigwait({*STOP_SIGNALS, signal.SIGCHLD}) in STOP_SIGNALS:
            os.kill(first, signal.SIGKILL)


def _run_as_init(folder: Folder, control: socket.socket, gateway: socket.socket) -> NoReturn:
    try:
        linux.die_with_parent()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        try:
            linux.unshare(linux.NEW_MOUNTS | linux.NEW_NETWORK)
            linux.mount("", "/", flags=linux.RECURSIVE | linux.PRIVATE)
            linux.mount("proc", "/proc", "proc", linux.NO_SUID_DEVICES_OR_PROGRAMS)
            folder.memory.mkdir()
            linux.mount("tmpfs", folder.memory, "tmpfs")
        except OSError as error:
            _refuse(control, error)
        # Imported only now: a process that has started a thread cannot make a user namespace.
        from autoscaler.sandbox.cluster import run_cluster

        run_cluster(folder, control, gateway)
    except Exception:
        control.send(json.dumps({"error": f"The sandbox failed:\n{traceback.format_exc(-10)}"}).encode())
    finally:
        os._exit(0)


def _refuse(control: socket.socket, error: OSError) -> NoReturn:
    reason = (
        f"it needs unprivileged user namespaces, and this system refuses them ({error}). Containers often forbid them; "
        "on a host, see the sysctls user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns"
    )
    control.send(json.dumps({"error": str(unsupported(reason))}).encode())
    sys.exit(1)


def main() -> None:
    path, *numbers = sys.argv[1:]
    lock, control, gateway = descriptors = [int(number) for number in numbers]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    os.write(lock, str(os.getpid()).encode())
    try:
        supervise(Folder(Path(path)), socket.socket(fileno=control), socket.socket(fileno=gateway))
    finally:
        shutil.rmtree(path, ignore_errors=True)


if __name__ == "__main__":
    main()
