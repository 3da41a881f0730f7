"""The part of the kubelet's own API that is behind `kubectl logs`."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from autoscaler.kube.resources import Key
from autoscaler.sandbox.folders import Folder

FOLLOW_POLL_S = 0.2
CHUNK_BYTES = 2**16
NAME = "[a-z0-9][a-z0-9.-]*"


def log_route(folder: Folder, exists: Callable[[Key], bool]) -> web.RouteDef:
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

    return web.get(f"/containerLogs/{{namespace:{NAME}}}/{{pod:{NAME}}}/{{container:{NAME}}}", send_log)
