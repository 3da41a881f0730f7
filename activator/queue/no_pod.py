"""Which requests are answered, instead of waiting, while a revision has no usable pod. A standby pod is none."""

from collections.abc import Collection, Iterator

from activator.pods.backends import Backends
from activator.queue.route import Route
from activator.request import ProxiedRequest, Refusal
from autoscaler.kube.resources import Key

HEALTHY = Refusal(200, "")
PORT_UNKNOWN = Refusal(503, "several containers of this revision could take the request; set podtide.dev/port")
# Time for the controller to add a pod when all have turned unready. At max-scale no pod is added.
REPLACEMENT_WAIT_S = 15.0


class NoPodAnswers:
    def __init__(self, key: Key, backends: Backends) -> None:
        self._key, self._backends = key, backends
        self._health_paths: Collection[bytes] = ()
        self._ignored_paths: Collection[bytes] = ()
        self._paused = False
        self._unready_since: float | None = None

    def configure(self, route: Route) -> None:
        self._health_paths, self._ignored_paths, self._paused = route.health_paths, route.ignored_paths, route.paused

    @property
    def is_paused_at_zero(self) -> bool:
        return self._paused and not self._backends.any_active

    def for_path(self, path: bytes) -> Refusal | None:
        if self._backends.no_port_known:
            return PORT_UNKNOWN
        if path in self._health_paths:
            return HEALTHY
        if path in self._ignored_paths:
            return Refusal(503, f"{self._key} has no pod, and a path in podtide.dev/ignore-paths does not wake it")
        if self.is_paused_at_zero:
            return Refusal(503, f"{self._key} is paused with no pod; remove podtide.dev/paused to let it wake")
        return None

    def sweep(
        self, queue: Collection[ProxiedRequest], now: float, *, all_are_load: bool
    ) -> Iterator[tuple[list[ProxiedRequest], Refusal]]:
        """The waiting requests for which no pod will come. Call `end_wait` at any sweep that skips this."""
        if self._backends.any_usable or not queue:
            self.end_wait()
            return
        if not all_are_load or self.is_paused_at_zero:
            for request in list(queue):
                if answer := self.for_path(request.path):
                    yield [request], answer
        if answer := self._for_all_waiting(now):
            yield list(queue), answer

    def _for_all_waiting(self, now: float) -> Refusal | None:
        if self._backends.no_port_known:
            return PORT_UNKNOWN
        if not self._backends.all_turned_unready:
            self.end_wait()
        elif self._unready_since is None:
            self._unready_since = now
        elif now - self._unready_since >= REPLACEMENT_WAIT_S:
            reason = f"every pod of {self._key} has turned unready, and no other is starting; see its max-scale"
            return Refusal(503, reason)
        return None

    def end_wait(self) -> None:
        self._unready_since = None
