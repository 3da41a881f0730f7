"""Real NATS servers with JetStream on loopback, for tests and benchmarks."""

import json
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from autoscaler.sandbox.folders import cache_home, exclusively
from tests.signals.servers import free_port, running


def nats_program():
    """conda-forge has none, so it is the one on the PATH, or else Debian's, unpacked in the cache."""
    if installed := shutil.which("nats-server"):
        return installed
    program = cache_home() / "nats-server"
    with exclusively("download-nats"):
        if not program.exists():
            assert shutil.which("apt-get"), "put nats-server on the PATH"
            with tempfile.TemporaryDirectory(dir=cache_home()) as scratch:
                # With lists of its own, apt needs no root.
                apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={scratch}", "-o", f"Dir::Cache={scratch}"]
                subprocess.run([*apt, "update"], check=True)
                subprocess.run([*apt, "download", "nats-server"], check=True, cwd=scratch)
                subprocess.run(["dpkg-deb", "-x", *Path(scratch).glob("*.deb"), f"{scratch}/files"], check=True)
                next(Path(scratch).glob("files/usr/*bin/nats-server")).rename(program)
    return program


class Nats:
    """`with Nats(folder).running() as server:`. `config` is added to the server's. It keeps its port and its data."""

    def __init__(self, folder, **config):
        self.port = free_port()
        self.url, self._config = f"nats://127.0.0.1:{self.port}", folder / f"{self.port}.conf"
        store = {"store_dir": f"{folder}/{self.port}", "max_file_store": 2**28}
        own = {"listen": f"127.0.0.1:{self.port}", "server_name": f"n{self.port}", "jetstream": store}
        self._config.write_text(json.dumps(own | config, indent=1))

    @contextmanager
    def running(self):
        with running([nats_program(), "-c", self._config], self.port):
            yield self


def nats_cluster(folder, size=3):
    """Servers that route only to each other. None is running yet."""
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(size)]
    routes = [f"nats://{address}" for address in addresses]
    return [Nats(folder, cluster={"name": "test", "listen": address, "routes": routes}) for address in addresses]
