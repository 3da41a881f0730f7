"""The controller as a process: its ports, its health and its end."""

import asyncio
import os
import secrets
import signal
import socket
from pathlib import Path

import uvloop
from aiohttp import web
from prometheus_client import REGISTRY

from autoscaler.controller.cluster import Cluster
from autoscaler.controller.controller import Controller, Sockets
from autoscaler.controller.scraping.fetch import Session
from autoscaler.controller.sharding.held import HeldShards
from autoscaler.controller.sharding.membership import Membership
from autoscaler.controller.work import Work
from autoscaler.kube.credentials import Credentials, load_credentials
from autoscaler.kube.transport import connect
from autoscaler.policy.plugins.loader import PluginLoader
from autoscaler.runtime.process import memory_limit, metrics_page, raise_file_limit, start_logging
from autoscaler.wire.ports import ADMIN_PORT, LINK_PORT, WEBHOOK_PORT


def run(namespace: str, config_namespace: str, plugin_folder: Path, credentials: Credentials | None = None) -> None:
    raise_file_limit()
    start_logging()
    uvloop.run(_serve(namespace, config_namespace, plugin_folder, credentials))


async def _serve(namespace: str, config_namespace: str, plugin_folder: Path, credentials: Credentials | None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    credentials = credentials or await load_credentials()
    pod_name = os.environ.get("POD_NAME") or f"process-{secrets.token_hex(4)}"
    async with connect(credentials) as lease_api, Session() as session:
        work = Work(HeldShards(Membership(lease_api, namespace, pod_name)))
        loader = PluginLoader(plugin_folder, memory_limit(), work.slices)
        async with loader, connect(credentials, work.may_write) as api, connect(credentials) as webhook_api:
            cluster = Cluster(api, namespace, config_namespace)
            controller = Controller(api, lease_api, webhook_api, session, cluster, loader, work)
            REGISTRY.register(controller.gauges)
            admin = web.AppRunner(_admin(controller), access_log=None, shutdown_timeout=1)
            await admin.setup()
            await web.SockSite(admin, _bound(ADMIN_PORT)).start()
            try:
                in_pod = map(_bound, (LINK_PORT, WEBHOOK_PORT) if "POD_IP" in os.environ else ())
                await controller.run(Sockets(*in_pod), stop)
            finally:
                await admin.cleanup()


def _admin(controller: Controller) -> web.Application:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok") if controller.ready else web.Response(status=503, text="reading the cluster")

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics_page)])
    return app


def _bound(port: int) -> socket.socket:
    """On the pod's own address; outside a pod, on loopback."""
    ip = os.environ.get("POD_IP", "127.0.0.1")
    return socket.create_server((ip, port), family=socket.AF_INET6 if ":" in ip else socket.AF_INET)
