"""Real servers on loopback."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from datetime import timedelta
from ipaddress import ip_address

from cryptography import x509

from autoscaler.runtime.certificates import self_signed
from autoscaler.sandbox.programs import download_once

# Below the ports that the kernel hands out, so that none is taken while its server starts or restarts.
_PORTS = iter(range(20000, 30000))


def free_port():
    """A TCP port that no other test gets. The UDP port of that number stays bound, as this process's claim to it."""
    for port in _PORTS:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            claim.detach()
            return port
    raise AssertionError("no port is free")


@contextmanager
def running(command, port, patience_s=60):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + patience_s
            while True:
                assert process.poll() is None, f"{command[0]} ended"
                assert time.monotonic() < deadline
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


def redis_program():
    return download_once("redis", ("redis-server >=7",)) / "bin/redis-server"


def redis_server(port, *options):
    return running([redis_program(), "--bind", "127.0.0.1", "--save", "", "--port", port, *options], port)


def prometheus_programs():
    return download_once("prometheus", ("prometheus >=2.34",)) / "bin"


def prometheus_server(port, folder, config, *flags):
    (folder / "prometheus.yml").write_text(config)
    program = prometheus_programs() / "prometheus"
    options = (f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data", *flags)
    return running([program, *options, f"--web.listen-address=127.0.0.1:{port}"], port)


def certificates(folder):
    """Writes server.crt, server.key and client.crt, and returns the Secret that a client needs."""
    server, client = (
        self_signed(name, [x509.IPAddress(ip_address("127.0.0.1"))], timedelta(days=1)) for name in ("server", "client")
    )
    for name, data in {
        "server.crt": server.certificate,
        "server.key": server.key,
        "client.crt": client.certificate,
    }.items():
        (folder / name).write_bytes(data)
    return {
        "ca.crt": server.certificate.decode(),
        "tls.crt": client.certificate.decode(),
        "tls.key": client.key.decode(),
    }
