"""What a plugin sees: one revision at one moment."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Sample:
    """One series of a scraped metric. A counter's value is its rate per second."""

    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    name: str
    age_s: float = 0.0
    ready: bool = True
    # Its app is running and has been ready at some time. Only such a pod can be working, or be held.
    started: bool = True
    # Chosen to go, and getting no new requests.
    cordoned: bool = False
    # A guard held it when the guards were last asked.
    held: bool = False
    # Requests in flight.
    requests: float = 0.0
    node: Node | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    # Empty when the policy scrapes nothing, or the scrape failed or is stale.
    metrics: Mapping[str, tuple[Sample, ...]] = field(default_factory=dict)

    def metric(self, name: str, labels: Mapping[str, str] | None = None) -> float | None:
        """The sum of the metric's series that carry all of `labels`; None if there is none, or no finite value."""
        wanted = (labels or {}).items()
        values = [sample.value for sample in self.metrics.get(name, ()) if wanted <= sample.labels.items()]
        return total if values and math.isfinite(total := sum(values)) else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Load:
    """Averages, `target` and `history` are in the scaling metric's unit: requests in flight, or requests a second."""

    stable: float = 0.0
    panic: float = 0.0
    panicking: bool = False
    target: float = 70.0
    # The share of a pod's capacity that the target aims at.
    utilization: float = 0.7
    window_s: float = 60.0
    # One value a second over the stable window, oldest first.
    history: tuple[float, ...] = ()
    # Requests right now: waiting in the activators, and at the pods.
    waiting: int = 0
    running: float = 0.0
    # The requests that one pod takes at once.
    slots: float = 100.0
    # The pods that Knative's windows ask for, and those that the last window's longest queue asked for.
    window_pods: int = 0
    backlog_pods: int = 0
    # Measured: how long a pod takes over a request, and from a pod's creation until it is ready.
    service_time_s: float | None = None
    start_time_s: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Fleet:
    """A revision: the pods that its ReplicaSet counts, its load, and the time in Unix seconds."""

    name: str = "revision"
    namespace: str = "default"
    now: float = 0.0
    replicas: int = 0
    # False once no route leads to the revision.
    reachable: bool = True
    pods: tuple[Pod, ...] = ()
    load: Load = Load()
