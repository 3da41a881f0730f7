"""A real PostgreSQL on loopback, for tests and benchmarks."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager

from autoscaler.sandbox.programs import download_once
from tests.signals.servers import certificates, free_port, running

CONFIG = """
listen_addresses = '127.0.0.1'
port = {port}
unix_socket_directories = ''
fsync = off
dynamic_shared_memory_type = mmap
ssl = on
ssl_cert_file = '{folder}/server.crt'
ssl_key_file = '{folder}/server.key'
ssl_ca_file = '{folder}/client.crt'
"""
# The user `client`, if a test makes it, logs in with its certificate.
LOGINS = "hostssl all client 127.0.0.1/32 cert\nhost all all 127.0.0.1/32 scram-sha-256\n"
# PostgreSQL refuses to run as root. In a user namespace it has another id, and can still read root's cache.
NOT_AS_ROOT = ["unshare", "--map-user=65534", "--map-group=65534"] * (os.geteuid() == 0)


class Postgres:
    """`with Postgres(folder).running() as server:`. It keeps its port and its data from one run to the next."""

    username, password = "operator", "s3cret/p@ss"

    def __init__(self, folder):
        self.port, self._data = free_port(), folder / "data"
        self.url = f"postgresql://127.0.0.1:{self.port}/postgres"
        self.secret = {"username": self.username, "password": self.password}
        self.certificates = certificates(folder)
        self._programs = download_once("postgresql", ("postgresql >=16",)) / "bin"
        (folder / "server.key").chmod(0o600)
        (folder / "password").write_text(self.password)
        options = ("--no-sync", "--no-locale", "-E", "UTF8", "-U", self.username, f"--pwfile={folder}/password")
        subprocess.run([*NOT_AS_ROOT, self._programs / "initdb", *options, self._data], check=True, capture_output=True)
        (self._data / "postgresql.conf").write_text(CONFIG.format(port=self.port, folder=folder))
        (self._data / "pg_hba.conf").write_text(LOGINS)

    @contextmanager
    def running(self):
        with running([*NOT_AS_ROOT, self._programs / "postgres", "-D", self._data], self.port) as process:
            try:
                # It listens before it takes logins.
                while "ready" not in (self._data / "postmaster.pid").read_text():
                    assert process.poll() is None
                    time.sleep(0.02)
                yield self
            finally:
                # This ends its other processes too.
                process.send_signal(signal.SIGQUIT)
                process.wait()

    def run(self, sql):
        """What psql prints."""
        command = [self._programs / "psql", "-XAtq", "-U", self.username, "-c", sql, self.url]
        return subprocess.check_output(command, env={"PGPASSWORD": self.password}, text=True).strip()
