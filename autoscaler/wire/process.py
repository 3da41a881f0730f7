"""What both services do alike as processes."""

import resource
from contextlib import suppress

from aiohttp import web
from prometheus_client import generate_latest


def raise_file_limit() -> None:
    """Each held request, and each scraped pod, is an open socket, and the soft limit is often 1024."""
    with suppress(ValueError, OSError):
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


async def metrics_page(_: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
