"""The controller as a process: its ports, its health and its end."""

import asyncio
import gc
import os
import random
import signal
import socket
from pathlib import Path

import uvloop
from aiohttp import web
from prometheus_client import REGISTRY

from autoscaler.controller.controller import Clients, Controller
from autoscaler.controller.link.access import TokenAuthenticator
from autoscaler.controller.link.certificate import LinkCertificate
from autoscaler.controller.link.server import serve_link
from autoscaler.controller.scraping.fetch import Session
from autoscaler.controller.webhook.server import WebhookServer
from autoscaler.controller.webhook.services import keep_in_a_service
from autoscaler.kube.credentials import load_credentials
from autoscaler.kube.resources import Key
from autoscaler.kube.transport import connect
from autoscaler.policy.plugins.loader import PluginLoader
from autoscaler.runtime.metrics_page import metrics_page
from autoscaler.runtime.process import memory_limit, raise_file_limit, start_logging
from autoscaler.runtime.time_slices import TimeSlices
from autoscaler.wire.ports import ADMIN_PORT, LINK_PORT, WEBHOOK_PORT


def run(namespace: str, config_namespace: str, plugin_folder: Path) -> None:
    raise_file_limit()
    start_logging()
    uvloop.run(_serve(namespace, config_namespace, plugin_folder))


async def _serve(namespace: str, config_namespace: str, plugin_folder: Path) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    credentials = await load_credentials()
    pod_name = os.environ.get("POD_NAME") or f"process-{random.getrandbits(32):08x}"
    slices = TimeSlices()
    async with (
        connect(credentials) as api,
        connect(credentials) as lease_api,
        connect(credentials) as webhook_api,
        Session() as session,
        PluginLoader(plugin_folder, memory_limit(), slices) as loader,
    ):
        clients = Clients(api, lease_api, webhook_api)
        controller = Controller(
            clients, session, loader, slices, namespace=namespace, config_namespace=config_namespace, pod_name=pod_name
        )
        REGISTRY.register(controller.gauges)
        admin = web.AppRunner(_admin(controller), access_log=None, shutdown_timeout=1)
        await admin.setup()
        await web.SockSite(admin, _bound(ADMIN_PORT)).start()
        # Activators and the API server call only pods. An early call waits in the socket until `listen`.
        sockets = [_bound(LINK_PORT), _bound(WEBHOOK_PORT)] if "POD_IP" in os.environ else []

        async def listen() -> None:
            # Keeps what has been read out of later collections, which shortens their pauses.
            gc.freeze()
            if sockets:
                await _listen(controller, clients, Key(namespace, pod_name), *sockets)

        try:
            await controller.run(listen, stop)
        finally:
            await admin.cleanup()


async def _listen(
    controller: Controller, clients: Clients, own_pod: Key, link_socket: socket.socket, webhook_socket: socket.socket
) -> None:
    api, cluster, certificate = clients.webhook, controller.cluster, LinkCertificate()
    webhook = WebhookServer(api, cluster.namespace, controller.admission, controller.settings_warnings)
    authenticator = TokenAuthenticator(clients.leases, cluster.namespace, controller.activators.has_address)
    link_server = serve_link(controller.link, authenticator.authenticate, link_socket, certificate.context)
    async with link_server, asyncio.TaskGroup() as tasks:
        tasks.create_task(certificate.keep_published(api, cluster.pods, own_pod))
        tasks.create_task(webhook.run(webhook_socket))
        tasks.create_task(api.keep_warm())
        await webhook.has_certificate.wait()
        await keep_in_a_service(api, cluster, own_pod)


def _admin(controller: Controller) -> web.Application:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok") if controller.ready else web.Response(status=503, text="reading the cluster")

    async def metrics(request: web.Request) -> web.Response:
        return metrics_page(request, is_public=controller.has_public_metrics)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
    return app


def _bound(port: int) -> socket.socket:
    """On the pod's own address; outside a pod, on loopback."""
    ip = os.environ.get("POD_IP", "127.0.0.1")
    return socket.create_server((ip, port), family=socket.AF_INET6 if ":" in ip else socket.AF_INET)
