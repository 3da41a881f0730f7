"""One revision's pods: which may take requests, and how many each has."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping

from activator.admission.probing import wait_until_listening
from autoscaler.kube.pods import PodRecord, host_port

log = logging.getLogger(__name__)


class Backend:
    """A pod as a place to send requests."""

    __slots__ = ("address", "authority", "gone", "limited", "load", "pod", "probe", "running", "usable")

    def __init__(self, pod: PodRecord) -> None:
        self.pod = pod
        self.address = ("", 0)
        self.authority = b""
        # Whether containerConcurrency applies.
        self.limited = False
        self.usable = False
        self.gone = False
        # Every request in flight, and those of them that count as load.
        self.running = 0
        self.load = 0
        # Set while the pod is out of use until it answers a probe.
        self.probe: asyncio.Task[None] | None = None


class Backends:
    """Hands out the least busy pod with room, in turn among equals, in a time that does not grow with the pods."""

    def __init__(self, connect_timeout_s: float, on_recovery: Callable[[], None]) -> None:
        self._connect_timeout_s = connect_timeout_s
        self._on_recovery = on_recovery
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
        if address != backend.address:
            _stop_probing(backend)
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
        """Take a pod that could not be reached out of use until it accepts a connection."""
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
        await wait_until_listening(backend.address, self._connect_timeout_s)
        backend.probe = None
        self._review(backend)
        self._on_recovery()

    def _review(self, backend: Backend) -> None:
        """The one place that decides whether a pod may get requests."""
        pod = backend.pod
        eligible = not backend.gone and pod.active and pod.ready and bool(pod.ip) and pod.uid not in self.cordons
        if not eligible:
            _stop_probing(backend)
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
