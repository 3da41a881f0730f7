"""A real RabbitMQ on loopback, for tests and benchmarks."""

import os
from contextlib import contextmanager

import amqp

from autoscaler.sandbox.programs import download_once
from tests.signals.servers import certificates, free_port, running

CONFIG = """
listeners.tcp.1 = 127.0.0.1:{amqp_port}
listeners.ssl.1 = 127.0.0.1:{amqps_port}
ssl_options.certfile = {folder}/server.crt
ssl_options.keyfile = {folder}/server.key
management.tcp.ip = 127.0.0.1
management.tcp.port = {http_port}
management.ssl.ip = 127.0.0.1
management.ssl.port = {https_port}
management.ssl.certfile = {folder}/server.crt
management.ssl.keyfile = {folder}/server.key
distribution.listener.interface = 127.0.0.1
default_user = {username}
default_pass = {password}
"""


class RabbitMQ:
    """`with RabbitMQ(folder).running() as server:`. It keeps its ports and its data from one run to the next."""

    username, password = "operator", "s3cret/p@ss"

    def __init__(self, folder):
        self.folder = folder
        self.amqp_port, self.amqps_port, self.http_port, self.https_port = (free_port() for _ in range(4))
        self.url, self.amqp_url = f"http://127.0.0.1:{self.http_port}", f"amqp://127.0.0.1:{self.amqp_port}"
        self.secret = {"username": self.username, "password": self.password}
        self.authority = certificates(folder)["ca.crt"]
        (folder / "rabbitmq.conf").write_text(CONFIG.format(**vars(self), **self.secret))
        (folder / "plugins").write_text("[rabbitmq_management].")

    @contextmanager
    def running(self):
        prefix, epmd_port = download_once("rabbitmq", ("rabbitmq-server >=4",)), free_port()
        settings = {
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "HOME": self.folder,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": epmd_port,
            "ERL_CRASH_DUMP_SECONDS": 0,
            # The script then becomes the server, so that killing it ends the server.
            "RUNNING_UNDER_SYSTEMD": "true",
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONFIG_FILE": self.folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "RABBITMQ_MNESIA_BASE": self.folder / "data",
            "RABBITMQ_LOG_BASE": self.folder / "log",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false "
            "-kernel inet_dist_use_interface {127,0,0,1}",
        }
        env = ["env", *(f"{name}={value}" for name, value in settings.items())]
        with (
            running([*env, "epmd"], epmd_port),
            # The AMQP listeners are the last to start.
            running([*env, prefix / "lib/rabbitmq/sbin/rabbitmq-server"], self.amqps_port, patience_s=240) as node,
        ):
            yield self
            # A quorum queue does not survive a kill just after it was declared.
            node.terminate()
            node.wait()

    @contextmanager
    def channel(self, vhost="/"):
        options = {"virtual_host": vhost, "confirm_publish": True, "connect_timeout": 60}
        with amqp.Connection(f"127.0.0.1:{self.amqp_port}", self.username, self.password, **options) as link:
            yield link.channel()


def declare(channel, queue, kind="classic"):
    channel.queue_declare(queue, durable=True, auto_delete=False, arguments={"x-queue-type": kind})


def publish(channel, queue, count=1):
    """Returns once the server has confirmed each message."""
    for _ in range(count):
        channel.basic_publish(amqp.Message("job", delivery_mode=2), routing_key=queue)
