"""Writes what others read of a decision: the Service, its addresses and the status."""

from collections.abc import Collection

from autoscaler.controller.cluster import Cluster
from autoscaler.controller.conditions import NOT_OWNED, Problem, State
from autoscaler.controller.configuration import Configuration
from autoscaler.controller.events import Events, about
from autoscaler.controller.link.activators import Activators
from autoscaler.controller.queue import RETRY
from autoscaler.controller.revisions.registry import Registry, target_of
from autoscaler.controller.revisions.revision import Revision
from autoscaler.controller.revisions.saved import LEARNED_AT_ZERO_EVERY_S
from autoscaler.controller.routing.backends import backends
from autoscaler.controller.routing.class_change import ClassChange
from autoscaler.controller.routing.ownership import BLOCKED_RETRY_S, NotOwnedError
from autoscaler.controller.routing.ports import LISTEN_S, SHARED_PORTS, Ports
from autoscaler.controller.routing.services import Services
from autoscaler.controller.routing.taken_addresses import Destinations
from autoscaler.controller.routing.taken_services import Served, TakenServices
from autoscaler.controller.status.answers import has_open_question
from autoscaler.controller.status.writer import StatusWriter
from autoscaler.controller.work import Work
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.resources import Key
from autoscaler.runtime import clock
from autoscaler.wire.activator_settings import uses_internal_tls
from decider.engine.result import Explanation
from decider.plugins.answers import one_line
from decider.times import earliest

# How long the stock activator may still get a revision's requests after the revision has moved to podtide.
LEFTOVERS_S = 10.0


class Publisher:
    def __init__(
        self,
        api: Api,
        cluster: Cluster,
        configuration: Configuration,
        registry: Registry,
        activators: Activators,
        ports: Ports,
        status: StatusWriter,
        events: Events,
        work: Work,
    ) -> None:
        self._cluster, self._configuration, self._registry = cluster, configuration, registry
        self._ports, self._status, self._events, self._work = ports, status, events, work
        self._activators = activators
        self._class_change = ClassChange(api, cluster)
        self._services = Services(api, cluster, self._class_change)
        self._taken = TakenServices(api, cluster, configuration)

    async def publish(self, key: Key) -> float | None:
        if self._cluster.revisions.get(key):
            self._work.mark(key)
        autoscaler, revision = self._cluster.autoscalers.get(key), self._registry.get(key)
        if autoscaler is None:
            taken = await self._taken.reconcile(key, None)
            return RETRY if await self._class_change.move_out(key) else taken.retry_s
        if isinstance(target := target_of(autoscaler, self._cluster), Problem):
            await self._status.write_stalled(autoscaler, State("Unknown", *target))
            return (await self._taken.reconcile(key, None)).retry_s
        if revision is None or revision.explanation is None or revision.autoscaler.uid != autoscaler.uid:
            return None
        if revision.saving.is_superseded(autoscaler.status_annotations, clock.now()):
            self._work.changed(key)
            return None
        await self._status.write_private_paths(autoscaler, revision)
        if not (autoscaler := self._cluster.autoscalers.get(key)) or autoscaler.uid != revision.autoscaler.uid:
            return None
        if self._ports.is_awaited(autoscaler):
            return LISTEN_S
        return await self._publish(autoscaler, revision, revision.explanation)

    async def _publish(self, autoscaler: PodAutoscaler, revision: Revision, why: Explanation) -> float | None:
        key, spec = autoscaler.key, revision.settings.spec
        pods = [pod.record for pod in revision.pods.serving(revision.cordons)]
        capacity, entrance = self._configuration.defaults.config["activator-capacity"], self._ports.entrance(autoscaler)
        revision.has_port, revision.port_problem = entrance.has_port, entrance.problem
        revision.activator_port = entrance.port
        routed = backends(autoscaler, spec, pods, entrance, capacity, serve=why.serve)
        # A shared port goes by the Host, and the clients of a user's Service may send any.
        for_taken = pods if entrance.port in SHARED_PORTS else routed
        ready = [pod.record for pod in revision.pods.serving(())]
        has_requests = any(each.waiting or each.running for each in self._activators.demands(key))
        served = Served(revision, Destinations(for_taken, entrance.port, ready), has_requests)
        taken = await self._taken.reconcile(key, served)
        revision.service_problem = taken.problem
        if not (current := self._cluster.autoscalers.get(key)):
            return None
        stalled, retry_s = await self._route(current, routed, entrance.port)
        if stalled := (taken.problem if taken.is_refused else stalled):
            await self._status.write_stalled(current, State("False", *stalled))
            return earliest(retry_s, taken.retry_s)
        if self._registry.get(key) is not revision:
            return None
        await self._status.write(revision)
        if has_open_question(autoscaler):
            self._work.answer(key)

        if self._class_change.leftovers(key):
            starting = why.want > 0 and not pods
            if starting or clock.now() < revision.adopted_at + max(spec.grace_s, LEFTOVERS_S):
                return BLOCKED_RETRY_S
            await self._class_change.remove_leftovers(key)
        # With no pods, no tick comes back to save what has been learned.
        if revision.saving.has_unsaved and not revision.pods.by_uid:
            retry_s = earliest(retry_s, LEARNED_AT_ZERO_EVERY_S)
        return taken.retry_s if taken.retry_s == RETRY else earliest(retry_s, taken.retry_s)

    async def _route(
        self, autoscaler: PodAutoscaler, routed: Collection[PodRecord], port: int
    ) -> tuple[Problem | None, float | None]:
        """Writes the revision's own Service. Returns why it cannot be, and when to try again."""
        if not self._services.is_needed(autoscaler):
            await self._services.delete_slices(autoscaler.key)
            return None, None
        tls = autoscaler.from_knative and uses_internal_tls(self._configuration.defaults.config)
        try:
            refusal = await self._services.route(autoscaler, routed, port, tls=tls)
        except NotOwnedError as error:
            return Problem(NOT_OWNED, str(error)), BLOCKED_RETRY_S
        except ApiError as error:
            if error.status not in (403, 422) or self._cluster.endpoints.get(autoscaler.key):
                raise
            return Problem("FailedCreate", one_line(str(error))), BLOCKED_RETRY_S
        if refusal:
            message = f"Kubernetes mirrors the Endpoints instead, which is slower: {one_line(refusal)}"
            self._events.warn(about(autoscaler), "EndpointSliceRefused", message)
        return None, BLOCKED_RETRY_S if refusal else None
