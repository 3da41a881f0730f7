"""A container's view of the world: its pod's network and name, and the host's files with its volumes on top.

A mount point that the host lacks must not be made on the host. So the container gets a root folder in memory, in
which the folders above such a point are rebuilt from their entries.
"""

import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import autoscaler
from autoscaler.sandbox import linux

# The folders of Python and podtide stay visible, even beneath a volume mounted at /tmp or /home.
INSTALLATION = {os.path.realpath(path) for path in (sys.prefix, sys.base_prefix, Path(autoscaler.__file__).parents[1])}
LONGEST_HOSTNAME = 63


class Mount(NamedTuple):
    target: str
    host_path: str
    read_only: bool


def enter_container(root: Path, network: int, hostname: str, mounts: Sequence[Mount], working_folder: str) -> None:
    linux.enter_network(network)
    linux.unshare(linux.NEW_MOUNTS | linux.NEW_HOSTNAME)
    socket.sethostname(hostname[:LONGEST_HOSTNAME])
    root.mkdir(exist_ok=True)
    linux.mount("tmpfs", root, "tmpfs")
    linux.mount("", root, flags=linux.UNBINDABLE)
    mounts = [mount._replace(target=os.path.realpath(mount.target)) for mount in mounts]
    missing = [Path(mount.target) for mount in mounts if not os.path.exists(mount.target)]
    _mirror("/", str(root), {str(parent) for target in missing for parent in target.parents})
    hidden = [path for path in INSTALLATION if any(path.startswith(f"{mount.target}/") for mount in mounts)]
    for target, host_path, _ in sorted([*mounts, *(Mount(path, path, False) for path in hidden)]):
        _bind(host_path, f"{root}{target}")
    for mount in mounts:
        if mount.read_only:
            linux.mount("", f"{root}{mount.target}", flags=linux.REMOUNT | linux.BIND | linux.READ_ONLY)
    os.chroot(root)
    os.chdir(working_folder)


def _mirror(folder: str, root: str, rebuilt: set[str]) -> None:
    # What this user may not see on the host is left out.
    with suppress(PermissionError):
        for entry in list(os.scandir(folder)):
            with suppress(PermissionError, FileNotFoundError):
                if entry.is_symlink():
                    os.symlink(os.readlink(entry), root + entry.path)
                elif entry.path in rebuilt:
                    os.mkdir(root + entry.path)
                    _mirror(entry.path, root, rebuilt)
                else:
                    _bind(entry.path, root + entry.path)


def _bind(host_path: str, target: str) -> None:
    if os.path.isdir(host_path):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.mknod(target)
    linux.mount(host_path, target, flags=linux.BIND | linux.RECURSIVE)
