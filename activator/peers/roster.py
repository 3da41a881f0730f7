"""The other activators: asking them about a revision, and telling a dead one from one that is only slow."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

import aiohttp
import msgspec

from activator.peers.slot_channel import SlotChannel
from activator.pods.probing import Address
from autoscaler.kube.pod_http import dial
from autoscaler.kube.pods import PodRecord, host_port
from autoscaler.kube.resources import Key
from autoscaler.wire.ports import ADMIN_PORT

log = logging.getLogger(__name__)

# A peer that has not answered after SLOW_S is checked. The peer is dead if its kernel accepts no connection in
# CONNECT_TIMEOUT_S, which allows for one lost SYN, or if its process stays silent for LONGEST_SILENCE_S.
SLOW_S = 0.5
CONNECT_TIMEOUT_S = 2.0
LONGEST_SILENCE_S = 30.0
# A dead peer is checked again whenever an election needs it. Unchecked for this long, the peer may be leading.
DEAD_FOR_S = 2.0
# If this process does not run for so long, its peers may have taken it for dead.
STALL_S = 2.0
# Well under a listener's backlog. A slow peer whose backlog was full would look like a dead node.
CONNECTIONS_TO_A_PEER = 16


@dataclass(frozen=True, slots=True)
class ElectionStatus:
    """The JSON reply of `/admission/`: one activator's state for one revision. `claiming` is a bid to lead."""

    leading: bool = False
    claiming: bool = False
    # The answering activator's requests in flight, by pod UID.
    running: dict[str, int] = field(default_factory=dict)
    # Not in `running`: the slots that leaders have granted to that activator, by channel and pod UID.
    granted: dict[str, dict[str, int]] = field(default_factory=dict)
    # The open channels on which that activator grants slots; `running` includes those slots.
    channels: list[str] = field(default_factory=list)
    # The revision's own port, if that activator listens there.
    port: int | None = None

    @property
    def takes_part(self) -> bool:
        return bool(self.leading or self.claiming or self.running or self.granted)


class Peers:
    """The running activators, this one included."""

    def __init__(self, own_pod: Key, admin_port: Callable[[PodRecord], int] = lambda _: ADMIN_PORT) -> None:
        self.own_pod = own_pod
        self._admin_port = admin_port
        self.pods: dict[Key, PodRecord] = {}
        self._session: aiohttp.ClientSession | None = None
        # One check of a peer serves every revision that waits for it.
        self._checks: dict[Key, asyncio.Task[None]] = {}
        # When each dead peer last failed a check.
        self._dead: dict[Key, float] = {}
        self._ran_at = self._stalled_at = monotonic()
        self._ready_since = math.inf
        # The ids of the channels on which followers ask this activator for slots.
        self.served_channels: set[str] = set()
        # The channel on which this activator asks each leader, and when that channel was opened.
        self._channels: dict[Key, tuple[SlotChannel, float]] = {}

    def observe(self, old: PodRecord | None, new: PodRecord | None) -> bool:
        """Apply a pod's change, and return whether the pod is an activator."""
        pod = new or old
        if pod is None or pod.key.namespace != self.own_pod.namespace or pod.component != "activator":
            return False
        if pod.key == self.own_pod:
            self._ready_since = min(self._ready_since, monotonic()) if new and new.ready else math.inf
        if new and new.ip and new.app_running:
            self.pods[pod.key] = new
        else:
            self.pods.pop(pod.key, None)
            self._dead.pop(pod.key, None)
            if check := self._checks.pop(pod.key, None):
                check.cancel()
            if channel := self._channels.pop(pod.key, None):
                channel[0].task.cancel()
        return True

    def at_address(self, ip: str | None) -> PodRecord | None:
        return next((pod for pod in self.others() if pod.ip == ip), None)

    def slot_channel(self, leader: PodRecord) -> SlotChannel:
        """The channel may not be open yet, or any more. A later call then opens another."""
        channel, opened_at = self._channels.get(leader.key, (None, -math.inf))
        if channel is None or (channel.task.done() and monotonic() - opened_at >= SLOW_S):
            channel = SlotChannel(self._open_session(), f"http://{host_port(*self._address(leader))}")
            self._channels[leader.key] = channel, monotonic()
        return channel

    def others(self) -> list[PodRecord]:
        return [pod for key, pod in self.pods.items() if key != self.own_pod]

    def last_stall(self) -> float:
        """When this process started, or last resumed from a stall. Call this many times in STALL_S."""
        now = monotonic()
        if now - self._ran_at >= STALL_S:
            self._stalled_at = now
        self._ran_at = now
        return self._stalled_at

    @property
    def is_established(self) -> bool:
        """Whether this activator has been ready for so long that no live peer still leads in its place."""
        return monotonic() - max(self._ready_since, self.last_stall()) >= LONGEST_SILENCE_S

    async def ask(self, peer: PodRecord, revision: Key, *, nominate: bool, wait: bool) -> ElectionStatus | None:
        """None means that the peer is dead or takes no part. Without `wait`, the peer may also be slow."""
        if peer.key not in self._checks and monotonic() - self._dead.get(peer.key, math.inf) >= DEAD_FOR_S:
            del self._dead[peer.key]
        if peer.key in self._dead or (peer.key in self._checks and not wait):
            self._check(peer)
            return None
        request = asyncio.create_task(self._request(peer, revision, nominate=nominate))
        try:
            while True:
                await asyncio.wait([request], timeout=SLOW_S)
                if not request.done() and peer.key in self.pods:
                    check = self._check(peer)
                    if wait:
                        await asyncio.wait([request, check], return_when=asyncio.FIRST_COMPLETED)
                if request.done():
                    return request.result()
                if not wait or peer.key in self._dead or peer.key not in self.pods:
                    return None
        finally:
            request.cancel()

    async def close(self) -> None:
        for check in self._checks.values():
            check.cancel()
        for channel, _ in self._channels.values():
            channel.task.cancel()
        await asyncio.gather(*(channel.task for channel, _ in self._channels.values()), return_exceptions=True)
        if self._session:
            await self._session.close()

    def _open_session(self) -> aiohttp.ClientSession:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, limit_per_host=CONNECTIONS_TO_A_PEER),
            timeout=aiohttp.ClientTimeout(2 * LONGEST_SILENCE_S),
        )
        return self._session

    async def _request(self, peer: PodRecord, revision: Key, *, nominate: bool) -> ElectionStatus | None:
        url = f"http://{host_port(*self._address(peer))}/admission/{revision}"
        with suppress(aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
            async with self._open_session().request("POST" if nominate else "GET", url, raise_for_status=True) as reply:
                return msgspec.json.decode(await reply.read(), type=ElectionStatus)
        return None

    def _check(self, peer: PodRecord) -> asyncio.Task[None]:
        if peer.key not in self._checks:
            self._checks[peer.key] = asyncio.create_task(self._run_check(peer))
        return self._checks[peer.key]

    async def _run_check(self, peer: PodRecord) -> None:
        began_at = monotonic()
        if await _answers(self._address(peer)):
            self._dead.pop(peer.key, None)
        # A time-out that passed while this process was stalled says nothing about the peer.
        elif self.last_stall() <= began_at:
            if peer.key not in self._dead:
                log.warning("activator %s does not answer; taking it for dead until it does", peer.key.name)
            self._dead[peer.key] = monotonic()
        del self._checks[peer.key]

    def _address(self, peer: PodRecord) -> Address:
        return peer.ip or "", self._admin_port(peer)


async def _answers(address: Address) -> bool:
    with suppress(OSError):
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            connection = await dial(*address)
        async with asyncio.timeout(LONGEST_SILENCE_S):
            await connection.send_once("GET", "/healthz", {}, good_statuses=())
        return connection.received > 0
    return False
