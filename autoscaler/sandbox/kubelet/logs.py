"""The one part of the kubelet's own API that is served: the one behind `kubectl logs`."""

import asyncio
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from autoscaler.kube.resources import Key
from autoscaler.sandbox.addresses import KUBELET_PORT, NODE_IP
from autoscaler.sandbox.folders import Folder
from autoscaler.sandbox.identity import Identity

FOLLOW_POLL_S = 0.2
CHUNK_BYTES = 2**16
NAME = "[a-z0-9][a-z0-9.-]*"


async def serve_logs(folder: Folder, identity: Identity, exists: Callable[[Key], bool]) -> None:
    async def send_log(request: web.Request) -> web.StreamResponse:
        pod = Key(request.match_info["namespace"], request.match_info["pod"])
        path = folder.pod_logs(*pod) / f"{request.match_info['container']}.log"
        if not path.exists():
            raise web.HTTPBadRequest(text=f"the container has not started; see `kubectl describe pod {pod.name}`")
        reply = web.StreamResponse()
        await reply.prepare(request)
        with path.open("rb") as log, suppress(ConnectionError):
            if "tailLines" in request.query:
                await reply.write(b"".join(deque(log, int(request.query["tailLines"]))))
            while (chunk := log.read(CHUNK_BYTES)) or (request.query.get("follow") == "true" and exists(pod)):
                await (reply.write(chunk) if chunk else asyncio.sleep(FOLLOW_POLL_S))
        return reply

    app = web.Application()
    app.router.add_get(f"/containerLogs/{{namespace:{NAME}}}/{{pod:{NAME}}}/{{container:{NAME}}}", send_log)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(identity.certificate, identity.key)
    await web.TCPSite(runner, NODE_IP, KUBELET_PORT, ssl_context=tls).start()
