"""The system calls for namespaces and mounts, which Python 3.11 lacks."""

import ctypes
import os
import signal
from pathlib import Path

NEW_MOUNTS = 0x00020000
NEW_HOSTNAME = 0x04000000
NEW_USERS = 0x10000000
NEW_PIDS = 0x20000000
NEW_NETWORK = 0x40000000

READ_ONLY = 0x1
NO_SUID_DEVICES_OR_PROGRAMS = 0xE
REMOUNT = 0x20
BIND = 0x1000
RECURSIVE = 0x4000
UNBINDABLE = 0x20000
PRIVATE = 0x40000

_SET_PARENT_DEATH_SIGNAL = 1
_libc = ctypes.CDLL(None, use_errno=True)


def unshare(kinds: int) -> None:
    _check(_libc.unshare(kinds), "unshare")


def enter_network(descriptor: int) -> None:
    _check(_libc.setns(descriptor, NEW_NETWORK), "setns")


def mount(device: str | Path, target: str | Path, kind: str = "", flags: int = 0) -> None:
    result = _libc.mount(os.fsencode(device), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), None)
    _check(result, f"mount {target}")


def die_with_parent() -> None:
    _check(_libc.prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL)), "prctl")


def become_root_of_own_users() -> None:
    """Become root in a new user namespace. The capabilities apply only to namespaces created afterwards."""
    user, group = os.geteuid(), os.getegid()
    unshare(NEW_USERS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def _check(result: int, call: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), call)
