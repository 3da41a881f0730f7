"""For FastAPI, Starlette and other ASGI apps: `app.add_middleware(WorkMiddleware)`, or `app = WorkMiddleware(app)`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from podtide_app import job, serve

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class WorkMiddleware:
    """Counts a request as a job until the app returns from it, which is after its background tasks.

    The count begins with the request, not the reply, since a handler goes on when its client has left.
    """

    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self.app = app
        self._serving = False

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        # Not in the constructor, which may run wherever the app is imported. The first call is the lifespan's.
        if not self._serving:
            try:
                serve()
            except (OSError, ValueError) as error:
                if scope["type"] == "lifespan":
                    # Otherwise the server would assume that the app has no lifespan, and start without the port.
                    await receive()
                    await send({"type": "lifespan.startup.failed", "message": str(error)})
                raise
            self._serving = True
        if scope["type"] == "http":
            with job():
                await self.app(scope, receive, send)
        else:
            await self.app(scope, receive, send)
