"""Writes what others read: the Service, its Endpoints and the status.

It has its own queue, so that a slow webhook never stands between a request and the pod that it needs.
"""

import math
from collections.abc import Collection, Mapping

import msgspec

from autoscaler import clock
from autoscaler.controller.cluster import Cluster
from autoscaler.controller.configuration import Configuration
from autoscaler.controller.link.activators import Activators
from autoscaler.controller.publishing.handover import Handover
from autoscaler.controller.publishing.network import Network, NotOwnedError
from autoscaler.controller.publishing.problems import problems_of
from autoscaler.controller.publishing.status import (
    NO_TRAFFIC,
    Problem,
    State,
    active_state,
    conditions,
    was_initialized,
)
from autoscaler.controller.queue import RETRY
from autoscaler.controller.revisions import saved
from autoscaler.controller.revisions.registry import Registry
from autoscaler.controller.revisions.revision import Revision
from autoscaler.controller.scaling.advisor import Advisor
from autoscaler.controller.scaling.surroundings import Surroundings
from autoscaler.controller.telling.answers import new_answers
from autoscaler.controller.telling.events import Events, about
from autoscaler.controller.telling.explanation import explanation
from autoscaler.controller.telling.reasons import short_reason
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.questions import ASK_LOAD_KEY, ASK_WHY_KEY, REASON_KEY
from autoscaler.kube.resources import POD_AUTOSCALERS, Json, Key
from autoscaler.kube.sizing import SIZING_KEY
from autoscaler.wire.placement import ranked
from decider.plugins.answers import one_line

# Others' Services are not watched, so one that is in the way is looked for again.
BLOCKED_RETRY_S = 5.0
# How long the stock activator may still get a revision's requests after it has moved to us.
LEFTOVERS_S = 10.0
ANSWER_RETRY_S = 0.1
FEWEST_ACTIVATORS = 2


class Publisher:
    def __init__(
        self,
        api: Api,
        cluster: Cluster,
        configuration: Configuration,
        registry: Registry,
        activators: Activators,
        advisor: Advisor,
        surroundings: Surroundings,
        events: Events,
    ) -> None:
        self._api, self._cluster, self._configuration = api, cluster, configuration
        self._registry, self._activators, self._events = registry, activators, events
        self._advisor, self._surroundings = advisor, surroundings
        self._handover = Handover(api, cluster)
        self._network = Network(api, cluster, self._handover)

    async def publish(self, key: Key) -> float | None:
        autoscaler, revision = self._cluster.autoscalers.get(key), self._registry.get(key)
        if autoscaler is None:
            return RETRY if await self._handover.move_out(key) else None
        if isinstance(target := self._registry.target(autoscaler), Problem):
            await self._write(autoscaler, self._stalled(autoscaler, State("Unknown", *target)))
            return None
        if revision is None or revision.autoscaler.uid != autoscaler.uid:
            return None
        try:
            await self._network.route(autoscaler, self._backends(revision))
        except NotOwnedError as error:
            await self._write(autoscaler, self._stalled(autoscaler, State("False", "NotOwned", str(error))))
            return BLOCKED_RETRY_S
        except ApiError as error:
            if error.status not in (403, 422) or self._cluster.endpoints.get(key):
                raise
            await self._write(
                autoscaler, self._stalled(autoscaler, State("False", "FailedCreate", one_line(str(error))))
            )
            return BLOCKED_RETRY_S
        if self._registry.get(key) is not revision:
            return None
        if await self._write_status(revision):
            return ANSWER_RETRY_S
        if self._handover.leftovers(key):
            starting = self._registry.table.decision(revision.row).want > 0 and not revision.serving()
            if starting or clock.now() < revision.adopted_at + max(revision.settings.spec.grace_s, LEFTOVERS_S):
                return BLOCKED_RETRY_S
            await self._handover.remove_leftovers(key)
        return None

    async def save(self, revision: Revision) -> None:
        """Write what the next holder of its shard should not have to learn again."""
        if saved.changes(revision, self._registry.table, clock.now(), leaving=True):
            await self._write_status(revision, leaving=True)

    async def _write_status(self, revision: Revision, *, leaving: bool = False) -> bool:
        """Returns whether a question is still to be answered."""
        if (latest := self._cluster.autoscalers.get(revision.key)) and latest.uid == revision.autoscaler.uid:
            revision.autoscaler = latest
        now = clock.now()
        if saved.came_late(revision.autoscaler, revision, now):
            return False
        notes = saved.changes(revision, self._registry.table, now, leaving=leaving)
        if notes:
            revision.stored = (*revision.stored[-7:], saved.stored_in(revision.autoscaler, notes))
        if revision.sizing != revision.autoscaler.sizing and (revision.sizing or not revision.settings.policy.size):
            notes[SIZING_KEY] = msgspec.json.encode(revision.sizing).decode() if revision.sizing else None
        table = self._registry.table
        if (reason := short_reason(revision, table)) != revision.stored_reason:
            notes[REASON_KEY] = reason
        answers, owed = new_answers(
            revision.autoscaler,
            {
                ASK_LOAD_KEY: lambda: {"minutes": revision.ledger.minutes()},
                ASK_WHY_KEY: lambda: explanation(revision, table, self._advisor, now),
            },
        )
        await self._write(revision.autoscaler, self._status(revision), notes | answers)
        if saved.LEARNED_KEY in notes:
            revision.learned_saved_at, revision.has_learned = now, False
        return owed

    def _backends(self, revision: Revision) -> Collection[PodRecord]:
        pods, spec = revision.serving(), revision.settings.spec
        if pods and self._registry.table.decision(revision.row).serve:
            return pods
        carried = len(pods) * spec.total + max(spec.target_burst_capacity, 0) if spec.target_burst_capacity else 0
        needed = max(FEWEST_ACTIVATORS, math.ceil(carried / self._configuration.defaults.config["activator-capacity"]))
        if revision.autoscaler.has_one_queue:
            # Only one activator admits its requests, and any other would have to relay them.
            needed = 1
        # An ingress drops a route that has no address, so even an activator that is shutting down beats none.
        return ranked(revision.key, self._activators.ready())[:needed] or pods or self._activators.running()

    def _status(self, revision: Revision) -> Json:
        decision = self._registry.table.decision(revision.row)
        ready = sum(member.pod.ready for member in revision.members.values())
        return {
            "serviceName": revision.key.name,
            "desiredScale": decision.want,
            "actualScale": ready,
            "conditions": conditions(
                revision.autoscaler,
                active_state(decision),
                initialized=decision.initialized,
                serves=ready > 0,
                problems=problems_of(
                    revision,
                    self._activators,
                    self._surroundings.failure(revision),
                    self._configuration.defaults.config,
                    clock.now(),
                ),
                stamp=clock.timestamp(),
            ),
        }

    def _stalled(self, autoscaler: PodAutoscaler, active: State) -> Json:
        initialized, stamp = was_initialized(autoscaler), clock.timestamp()
        written = conditions(autoscaler, active, initialized=initialized, serves=False, problems={}, stamp=stamp)
        return {"serviceName": "", "conditions": written}

    async def _write(
        self, autoscaler: PodAutoscaler, status: Json, notes: Mapping[str, str | None] | None = None
    ) -> None:
        status = {**status, "metricsServiceName": "", "observedGeneration": autoscaler.generation}
        if notes or any(autoscaler.status.get(name) != value for name, value in status.items()):
            change = {
                "metadata": {"resourceVersion": autoscaler.version},
                "status": {**status, "annotations": notes or {}},
            }
            self._cluster.autoscalers.accept(
                await self._api.patch(POD_AUTOSCALERS.path(*autoscaler.key, "status"), change)
            )
            self._announce(autoscaler, status["conditions"])

    def _announce(self, before: PodAutoscaler, written: list[Json]) -> None:
        """A condition shows the present; an event keeps the fact that it happened."""
        earlier = {(each["type"], each.get("reason")) for each in before.status.get("conditions", ())}
        if "PodsPlaced" in {kind for kind, _ in earlier} - {each["type"] for each in written}:
            self._events.note(about(before), "PodsPlaced", "No pod is waiting for a node or for quota any more")
        for each in written:
            reason = each.get("reason", "")
            if each["type"] in ("Ready", "SettingsValid") or (each["type"], reason) in earlier:
                continue
            if each["type"] == "ScaleDownAllowed":
                self._events.note(about(before), reason, each["message"])
            elif each["status"] == "False" and reason != NO_TRAFFIC.reason:
                self._events.warn(about(before), reason, each["message"])
