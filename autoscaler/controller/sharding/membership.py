"""A controller's own Lease, which keeps all the controller's shards valid with one write, however many they are."""

import asyncio
import logging
import math
import random
from collections.abc import Callable

from autoscaler.controller.sharding.leases import MEMBER, lease_manifest, micro_time
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.resources import LEASES
from autoscaler.runtime import clock

log = logging.getLogger(__name__)

RENEW_S = 2.0
RETRY_S = 0.25
# Counted from when a renewal was sent, so it ends before anyone who saw that renewal can have waited DEAD_AFTER_S.
VALID_S = 5.0
DEAD_AFTER_S = 7


class Membership:
    def __init__(self, api: Api, namespace: str, pod_name: str) -> None:
        self._api, self._namespace = api, namespace
        self.pod_name = pod_name
        self._begin_anew()

    @property
    def valid(self) -> bool:
        return clock.now() < self._valid_until

    async def run(self, on_change: Callable[[], None]) -> None:
        """Renew until cancelled. `on_change` is called when the Lease becomes valid, or turns out to be lost."""
        while True:
            sent_at = clock.now()
            try:
                async with asyncio.timeout(RENEW_S):
                    await self._renew()
            except (ApiError, TimeoutError) as error:
                log.warning("could not renew the Lease %s: %s", self.identity, str(error) or "no answer in time")
                if isinstance(error, ApiError) and error.status == 404:
                    # Another controller took this one for dead, and its shards are no longer its own.
                    self._begin_anew()
                    on_change()
                await asyncio.sleep(RETRY_S)
                continue
            lapsed, self._valid_until = not self.valid, sent_at + VALID_S
            if lapsed:
                self.valid_since = clock.now()
                on_change()
            await asyncio.sleep(sent_at + RENEW_S - clock.now())

    async def resign(self) -> None:
        """Frees all this controller's shards in one write."""
        self._valid_until = -math.inf
        await self._api.delete(LEASES.path(self._namespace, self.identity))

    def _begin_anew(self) -> None:
        self.identity = f"{self.pod_name}.{random.getrandbits(32):08x}"
        self._created = False
        self._valid_until, self.valid_since = -math.inf, math.inf

    async def _renew(self) -> None:
        spec = {"holderIdentity": self.identity, "leaseDurationSeconds": DEAD_AFTER_S, "renewTime": micro_time()}
        if self._created:
            await self._api.patch(LEASES.path(self._namespace, self.identity), {"spec": spec})
        else:
            # Whatever comes of this call, an identity is created only once: an evicted one must stay gone.
            self._created = True
            await self._api.create(LEASES.path(self._namespace), lease_manifest(self.identity, MEMBER, spec))
