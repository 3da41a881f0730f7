"""What the controller knows of the activators: which exist, which are linked, and what each one holds."""

import math
from collections.abc import Callable, Collection, Mapping
from hashlib import blake2b
from typing import NamedTuple

from autoscaler.kube.pods import PodRecord
from autoscaler.kube.resources import Key
from autoscaler.runtime import clock
from autoscaler.wire import link_pb2
from autoscaler.wire.port_table import from_bits, has_bit


class Demand(NamedTuple):
    waiting: int
    running: int
    running_by_pod: Mapping[str, int]
    drained: frozenset[int]
    work_waiting: int
    work_by_pod: Mapping[str, int]
    memory: Mapping[str, int]
    at: float = 0.0


def cordon_token(uid: str, cordoned_at: float) -> int:
    """New for each cordon of each pod, so that an acknowledgement never counts for another."""
    return int.from_bytes(blake2b(f"{uid} {cordoned_at}".encode(), digest_size=8).digest())


class Activators:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._pods: dict[str, PodRecord] = {}
        self._was_ready: set[str] = set()
        self._linked: set[str] = set()
        self._demands: dict[Key, dict[str, Demand]] = {}
        # The revisions' ports on which each has last said that it listens.
        self._listening: dict[str, bytes] = {}
        self.on_ports_changed: Callable[[Collection[int]], None] = lambda ports: None
        # When any activator last linked up.
        self.joined_at = -math.inf

    def observe(self, old: PodRecord | None, new: PodRecord | None) -> bool:
        """Follow a pod's change; returns whether the pod is an activator."""
        pod = new or old
        if pod is None or pod.key.namespace != self._namespace or pod.component != "activator":
            return False
        if new and new.ip and new.app_running:
            self._pods[pod.key.name] = new
            if new.was_ready:
                self._was_ready.add(pod.key.name)
        else:
            self._pods.pop(pod.key.name, None)
            self._was_ready.discard(pod.key.name)
        if new is None and pod.key.name not in self._linked:
            self._listening.pop(pod.key.name, None)
        return True

    def link(self, name: str) -> None:
        self._linked.add(name)
        self.joined_at = clock.now()

    def unlink(self, name: str) -> None:
        self._linked.discard(name)
        if name not in self._pods:
            self._listening.pop(name, None)

    def report_ports(self, name: str, bits: bytes) -> None:
        changed = int.from_bytes(self._listening.get(name, b""), "little") ^ int.from_bytes(bits, "little")
        self._listening[name] = bits
        self.on_ports_changed(list(from_bits(changed.to_bytes(changed.bit_length() // 8 + 1, "little"))))

    def listens(self, pod: PodRecord, port: int) -> bool | None:
        """None if the activator has yet to tell this controller."""
        bits = self._listening.get(pod.key.name)
        return None if bits is None else has_bit(bits, port)

    def has_closed(self, port: int) -> bool:
        """An activator whose watch has stalled may still take the port for its last revision's."""
        return all(self.listens(pod, port) is False for pod in self._pods.values())

    def is_linked(self, name: str) -> bool:
        return name in self._linked

    def running(self) -> Collection[PodRecord]:
        return self._pods.values()

    def has_address(self, ip: str) -> bool:
        return any(pod.ip == ip for pod in self._pods.values())

    def waited_for(self) -> list[Key]:
        return [key for key, reports in self._demands.items() if any(each.waiting for each in reports.values())]

    def ready(self) -> list[PodRecord]:
        return [pod for pod in self._pods.values() if pod.ready and pod.active]

    def live(self) -> list[PodRecord]:
        """The activators that can hold a request and ask for a pod."""
        return [pod for pod in self.ready() if pod.key.name in self._linked]

    def all_heard(self) -> bool:
        """Whether silence about a revision means that it has no requests."""
        return 0 < len(self.live()) == len(self.ready())

    def report(self, activator: str, key: Key, demand: link_pb2.Demand) -> bool:
        """Replace an activator's demand for a revision; returns whether that calls for a decision now."""
        reports = self._demands.setdefault(key, {})
        old = reports.pop(activator, _NO_DEMAND)
        new = Demand(
            demand.waiting,
            demand.running,
            dict(demand.running_by_pod),
            frozenset(demand.drained),
            demand.work_waiting,
            dict(demand.work_by_pod),
            dict(demand.memory),
        )
        if new != _NO_DEMAND:
            reports[activator] = new._replace(at=clock.now())
        elif not reports:
            del self._demands[key]
        return bool(new.waiting or old.waiting) or (new.drained, new.memory) != (old.drained, old.memory)

    def forget(self, activator: str) -> list[Key]:
        """Drop an activator's demands; returns the revisions that had any."""
        keys = [key for key, reports in self._demands.items() if activator in reports]
        for key in keys:
            self.report(activator, key, link_pb2.Demand())
        return keys

    def demands(self, key: Key) -> Collection[Demand]:
        return self._demands.get(key, {}).values()

    def have_drained(self, key: Key, token: int) -> bool:
        """Whether every activator that may have been sent a request has acknowledged this cordon."""
        reports = self._demands.get(key, {})
        # An activator that has lost its link may let the cordon lapse, whatever it last reported.
        return self._was_ready <= self._linked and all(
            token in reports.get(name, _NO_DEMAND).drained for name in self._linked
        )


_NO_DEMAND = Demand(0, 0, {}, frozenset(), 0, {}, {})
