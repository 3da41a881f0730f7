"""What the activators say, and their coming and going, as facts for the decider."""

import asyncio

from autoscaler import clock
from autoscaler.controller.link.activators import Activators
from autoscaler.controller.link.intake import Intake, is_credible
from autoscaler.controller.revisions.registry import Registry
from autoscaler.controller.telling.metrics import LINK_DROPPED
from autoscaler.controller.work import Work
from autoscaler.kube.resources import Key
from autoscaler.wire import link_pb2
from decider.removal.planner import Step

# A lost activator's last demand stands this long, in case it is only reconnecting.
LAST_DEMAND_S = 3.0


class Reports:
    def __init__(self, registry: Registry, activators: Activators, intake: Intake, work: Work) -> None:
        self._registry, self._table, self._activators, self._intake, self._work = (
            registry,
            registry.table,
            activators,
            intake,
            work,
        )
        self.all_heard = asyncio.Event()

    def activator_joined(self, name: str) -> None:
        self._forget_demand(name)
        self._activators.linked.add(name)
        if self._activators.all_heard():
            self.all_heard.set()
        self._work.touch_all(self._registry.all())

    def activator_left(self, name: str) -> None:
        def expire() -> None:
            if name not in self._activators.linked:
                self._forget_demand(name)

        self._activators.linked.discard(name)
        asyncio.get_running_loop().call_later(LAST_DEMAND_S, expire)
        self._work.touch_all(self._registry.all())

    def reported(self, activator: str, frame: link_pb2.WireStatMessages) -> None:
        now = clock.now()
        for message in frame.messages:
            if not is_credible(message):
                LINK_DROPPED.labels("report").inc()
                continue
            key = Key(message.namespace, message.name)
            urgent = (
                bool(activator)
                and message.HasField("demand")
                and self._activators.report(activator, key, message.demand)
            )
            revision = self._registry.get(key)
            if revision is None:
                if urgent:
                    self._work.touch(key, urgent=True)
                continue
            self._registry.note_demand(revision, now)
            urgent = urgent or revision.plan.step is Step.READING
            for uid in message.demand.running_by_pod:
                if member := revision.members.get(uid):
                    member.was_ready = True
            if message.HasField("stat"):
                self._intake.add_report(revision, message)
                if message.stat.average_concurrent_requests > 0 and self._table.window_count.pods[revision.row] == 0:
                    self._intake.record_one(revision, now)
                    self._table.tick(revision.rows, now)
                    urgent = True
            if urgent:
                self._work.touch(key, urgent=True)

    def _forget_demand(self, activator: str) -> None:
        for key in self._activators.forget(activator):
            self._work.touch(key)
