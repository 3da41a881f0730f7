"""What all pods share. Every node of the sandbox is the same machine."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import aiohttp

from autoscaler.kube.cache import Cache
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.resources import Json
from autoscaler.sandbox.folders import Folder
from autoscaler.sandbox.network import Network
from autoscaler.sandbox.processes import Processes

T = TypeVar("T")
RETRY_S = 0.5
# Each node's capacity. The pods of three full nodes stay below a bridge's limit of 1,023 ports.
CAPACITY = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "100Gi", "pods": "330"}


@dataclass(frozen=True)
class Machine:
    api: Api
    web: aiohttp.ClientSession
    folder: Folder
    network: Network
    processes: Processes
    config_maps: Cache[dict[str, bytes]]
    secrets: Cache[dict[str, bytes]]
    # Takes a node and a pod's old and new memory requests. Returns "Deferred", "Infeasible", or None if granted.
    resize_pending_reason: Callable[[str, float, float], str | None]


class CannotStart(Exception):
    """Shown as the reason why a container is waiting."""

    def __init__(self, message: str, reason: str = "CreateContainerConfigError") -> None:
        super().__init__(message)
        self.state: Json = {"waiting": {"reason": reason, "message": message}}


async def with_retries(call: Callable[[], Awaitable[T]]) -> T:
    """Retry a call through an outage of the API server. Errors that a retry cannot fix are raised."""
    while True:
        try:
            return await call()
        except ApiError as error:
            # A server that has just started answers 401 and 403 until it has loaded its rules.
            if error.status in (400, 404, 409, 422):
                raise
        await asyncio.sleep(RETRY_S)
