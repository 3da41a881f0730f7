"""The controller as a process: its ports, its health and its end."""

import asyncio
import logging
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import uvloop
from aiohttp import web

from autoscaler.controller.cluster import Cluster
from autoscaler.controller.controller import Controller
from autoscaler.kube.client import Api
from autoscaler.kube.credentials import load_credentials
from autoscaler.plugins.library import Library
from autoscaler.scraping.fetch import scrape_session
from autoscaler.wire.ports import ADMIN_PORT, LINK_PORT


def run(namespace: str, config_namespace: str, plugin_folder: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("websockets").setLevel(logging.WARNING)
    with suppress(asyncio.CancelledError):
        uvloop.run(_serve(namespace, config_namespace, plugin_folder))


async def _serve(namespace: str, config_namespace: str, plugin_folder: Path) -> None:
    main = asyncio.current_task()
    assert main
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, main.cancel)
    async with Api(await load_credentials()) as api, scrape_session() as session, Library(plugin_folder) as library:
        controller = Controller(api, session, Cluster(api, namespace, config_namespace), library)
        admin = web.AppRunner(_admin(controller), access_log=None, shutdown_timeout=1)
        await admin.setup()
        await web.SockSite(admin, _bound(ADMIN_PORT)).start()
        try:
            await controller.run(_bound(LINK_PORT))
        finally:
            await admin.cleanup()


def _admin(controller: Controller) -> web.Application:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok") if controller.ready else web.Response(status=503, text="reading the cluster")

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    return app


def _bound(port: int) -> socket.socket:
    """On the pod's own address; outside a pod, on loopback."""
    ip = os.environ.get("POD_IP", "127.0.0.1")
    return socket.create_server((ip, port), family=socket.AF_INET6 if ":" in ip else socket.AF_INET)
