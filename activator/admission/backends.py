"""One revision's pods: which may take requests, and how many each has."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from time import monotonic

from activator.admission.probing import until_first_ready, until_listening, until_queue_proxy_is_ready
from autoscaler.kube.pods import PodRecord, host_port

log = logging.getLogger(__name__)

# While requests wait, each pod that is being probed adds the shortest pause, so that the total rate is bounded.
SHORTEST_PAUSE_S = 0.002
LONGEST_PAUSE_S = 0.2
# A pause may also be this share of the time that the pod has already taken.
PATIENCE = 0.002


class Backend:
    """A pod as a place to send requests."""

    __slots__ = ("address", "authority", "gone", "limited", "load", "pod", "probe", "running", "usable", "vouched")

    def __init__(self, pod: PodRecord) -> None:
        self.pod = pod
        self.address = ("", 0)
        self.authority = b""
        # Whether containerConcurrency applies.
        self.limited = False
        self.usable = False
        self.gone = False
        # A probe found it ready, though the kubelet has not said so.
        self.vouched = False
        # Every request in flight, and those of them that count as load.
        self.running = 0
        self.load = 0
        # Set while the pod is out of use until it answers a probe.
        self.probe: asyncio.Task[None] | None = None


class Backends:
    """Hands out the least busy pod with room, in turn among equals, in a time that does not grow with the pods."""

    def __init__(
        self, connect_timeout_s: float, on_recovery: Callable[[], None], is_awaited: Callable[[], bool]
    ) -> None:
        self._connect_timeout_s = connect_timeout_s
        self._on_recovery = on_recovery
        self._is_awaited = is_awaited
        self._probing = 0
        self._by_uid: dict[str, Backend] = {}
        # The usable pods, by their number of requests in flight.
        self._levels: dict[int, dict[Backend, None]] = {}
        self._concurrency = 0
        self._h2c = False
        self.cordons: Mapping[str, int] = {}

    @property
    def any_usable(self) -> bool:
        return bool(self._levels)

    def take(self) -> Backend | None:
        if not self._levels:
            return None
        lowest = min(self._levels)
        if 0 < self._concurrency <= lowest:
            return None
        backend = next(iter(self._levels[lowest]))
        self._unlist(backend)
        backend.running += 1
        self._list(backend)
        return backend

    def give_back(self, backend: Backend) -> None:
        if backend.usable:
            self._unlist(backend)
            backend.running -= 1
            self._list(backend)
        else:
            backend.running -= 1
            self._review(backend)

    def reset(self, pods: Collection[PodRecord], *, concurrency: int = 0, h2c: bool = False) -> None:
        """Replace the set of pods. Those that stay keep their counts."""
        self._concurrency, self._h2c = concurrency, h2c
        for uid in self._by_uid.keys() - {pod.uid for pod in pods}:
            self.forget(uid)
        for pod in pods:
            self.observe(pod)

    def observe(self, pod: PodRecord) -> None:
        backend = self._by_uid.get(pod.uid) or self._by_uid.setdefault(pod.uid, Backend(pod))
        address = (pod.ip or "", pod.serving_port(h2c=self._h2c))
        if address != backend.address or pod.ready != backend.pod.ready:
            _stop_probing(backend)
            backend.vouched = False
            backend.address, backend.authority = address, host_port(*address).encode()
        backend.pod, backend.gone, backend.limited = pod, False, self._concurrency > 0
        self._review(backend)

    def forget(self, uid: str) -> None:
        if backend := self._by_uid.get(uid):
            backend.gone = True
            self._review(backend)

    def cordon(self, cordons: Mapping[str, int]) -> None:
        changed = self.cordons.keys() ^ cordons.keys()
        self.cordons = cordons
        for uid in changed & self._by_uid.keys():
            self._review(self._by_uid[uid])

    def suspend(self, backend: Backend) -> None:
        """Take a pod that could not be reached out of use until it passes a probe."""
        if backend.usable:
            log.info("pod %s does not accept connections at %s", backend.pod.key, backend.authority.decode())
            backend.probe = asyncio.create_task(self._recover(backend))
            self._review(backend)

    def drained(self) -> list[int]:
        """The tokens of the cordons whose pods have nothing in flight, which includes pods not seen yet."""
        pods = self._by_uid
        return [token for uid, token in self.cordons.items() if uid not in pods or not pods[uid].running]

    def load_by_pod(self) -> dict[str, int]:
        return {uid: backend.load for uid, backend in self._by_uid.items() if backend.load}

    async def _recover(self, backend: Backend) -> None:
        pod, began_at = backend.pod, monotonic()

        async def pause() -> None:
            hurried_s = SHORTEST_PAUSE_S * self._probing + PATIENCE * (monotonic() - began_at)
            await asyncio.sleep(min(hurried_s, LONGEST_PAUSE_S) if self._is_awaited() else LONGEST_PAUSE_S)

        self._probing += 1
        try:
            if not pod.has_queue_proxy:
                await until_listening(backend.address, self._connect_timeout_s, pause)
            elif pod.ready_when_listening and not pod.was_ready:
                await until_first_ready(
                    backend.address, (backend.address[0], pod.app_port), self._connect_timeout_s, pause
                )
            else:
                await until_queue_proxy_is_ready(backend.address, pause)
        finally:
            self._probing -= 1
        backend.probe, backend.vouched = None, True
        self._review(backend)
        self._on_recovery()

    def _review(self, backend: Backend) -> None:
        """The one place that decides whether a pod may get requests."""
        pod = backend.pod
        eligible = not backend.gone and pod.active and bool(pod.ip) and pod.uid not in self.cordons
        eligible = eligible and (pod.ready or (pod.has_queue_proxy and pod.probes_directly))
        if not eligible:
            _stop_probing(backend)
        elif not (pod.ready or backend.vouched or backend.probe):
            backend.probe = asyncio.create_task(self._recover(backend))
        usable = eligible and backend.probe is None
        if usable != backend.usable:
            backend.usable = usable
            (self._list if usable else self._unlist)(backend)
        if backend.gone and not backend.running:
            del self._by_uid[pod.uid]

    def _list(self, backend: Backend) -> None:
        self._levels.setdefault(backend.running, {})[backend] = None

    def _unlist(self, backend: Backend) -> None:
        level = self._levels[backend.running]
        del level[backend]
        if not level:
            del self._levels[backend.running]


def _stop_probing(backend: Backend) -> None:
    if backend.probe:
        backend.probe.cancel()
        backend.probe = None
