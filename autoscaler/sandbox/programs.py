"""Kubernetes' own programs, downloaded once from conda-forge."""

import asyncio
import shutil
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from autoscaler.sandbox.errors import KIND_ADVICE, SandboxError
from autoscaler.sandbox.folders import cache_home, exclusively

KUBERNETES_VERSION = "1.34.3"
PACKAGES = (f"kubernetes-server =={KUBERNETES_VERSION}", f"kubernetes-client =={KUBERNETES_VERSION}", "etcd >=3.4")
# The server package asks for the real kubelet and kube-proxy, which never run here.
UNUSED_PACKAGE = "kubernetes-node"


def programs_folder() -> Path:
    return cache_home() / f"kubernetes-{KUBERNETES_VERSION}" / "bin"


def ensure_programs() -> None:
    download_once(programs_folder().parent.name, PACKAGES)


def download_once(name: str, packages: Sequence[str]) -> Path:
    """Return the folder in the cache that holds these packages."""
    prefix = cache_home() / name
    complete = prefix / "complete"
    if complete.exists():
        return prefix
    with exclusively(f"download-{name}"):
        if not complete.exists():
            print(f"Downloading {', '.join(packages)} to {prefix}; this happens once.", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            prefix.mkdir()
            # In a thread, since the caller may be running an event loop of its own.
            with tempfile.TemporaryDirectory(dir=prefix) as scratch, ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _download(packages, prefix, Path(scratch))).result()
            complete.touch()
    return prefix


async def _download(packages: Sequence[str], prefix: Path, scratch: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        needed = [record for record in records if record.name.normalized != UNUSED_PACKAGE]
        await rattler.install(needed, prefix, cache_dir=scratch / "packages", show_progress=True)
    except Exception as error:  # The library's errors share no base class.
        raise SandboxError(
            f"Cannot download from conda-forge: {str(error).strip()}\n"
            f"Check the connection and try again. If there is no build for this processor: {KIND_ADVICE}"
        ) from error
