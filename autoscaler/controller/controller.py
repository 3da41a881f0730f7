"""Wires the parts together: changes become keys on a queue, and each second all revisions are decided."""

import asyncio
import socket
from contextlib import suppress

import aiohttp

from autoscaler import clock
from autoscaler.controller.activators import Activators
from autoscaler.controller.advisor import Advisor
from autoscaler.controller.cluster import Cluster, Deployment, Owned
from autoscaler.controller.configuration import Configuration
from autoscaler.controller.events import Events
from autoscaler.controller.intake import Intake
from autoscaler.controller.link import Link
from autoscaler.controller.publisher import Publisher
from autoscaler.controller.queue import WorkQueue
from autoscaler.controller.registry import Registry
from autoscaler.controller.scaler import Scaler
from autoscaler.controller.scraper import Scraper
from autoscaler.kube.client import Api
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.resources import Key
from autoscaler.plugins.library import Library
from autoscaler.wire import link_pb2
from decider.counting.table import TICK_S
from decider.removal.planner import Step

# Scrapes start this long before the second that they are recorded in.
SCRAPE_LEAD_S = 0.25
SCALING_WORKERS = 32
PUBLISHING_WORKERS = 16
# How long running activators get to link up at start, before their absence is acted on.
LINK_UP_S = 2.0
# A lost activator's last demand stands this long, in case it is only reconnecting.
LAST_DEMAND_S = 3.0


class Controller:
    def __init__(self, api: Api, session: aiohttp.ClientSession, cluster: Cluster, library: Library) -> None:
        self._api, self._cluster, self._library = api, cluster, library
        self._events = Events(api)
        self._activators = Activators(cluster.namespace)
        configuration = self._configuration = Configuration(cluster, self._events, library, self._touch_all)
        self._registry = Registry(cluster, configuration, self._activators, self._events, self._touch)
        self._table = self._registry.table
        self._intake = Intake(self._table)
        self._advisor = Advisor(cluster, self._table, self._activators, self._events)
        self._scraper = Scraper(session, self._touch)
        self._link = Link(self)
        publisher = Publisher(api, cluster, configuration, self._registry, self._activators, self._events)
        self._publishing = WorkQueue(publisher.publish, PUBLISHING_WORKERS)
        self._scaler = Scaler(
            api, cluster, self._registry, self._advisor, self._scraper, self._link, self._events, self._publishing.add
        )
        self._scaling = WorkQueue(self._scaler.scale, SCALING_WORKERS)
        self._all_heard = asyncio.Event()
        self.ready = False

        cluster.autoscalers.listen(self._autoscaler_changed)
        cluster.deployments.listen(self._deployment_changed)
        cluster.pods.listen(self._pod_changed)
        cluster.services.listen(self._owned_changed)
        cluster.endpoints.listen(self._owned_changed)

    async def run(self, link_socket: socket.socket) -> None:
        async with asyncio.TaskGroup() as tasks:
            for cache in self._cluster.caches():
                tasks.create_task(cache.run())
            for cache in self._cluster.caches():
                await cache.synced.wait()
            self._configuration.plugins_changed()
            tasks.create_task(self._library.follow(self._configuration.plugins_changed))
            # The link's first frame replaces every cordon, so half-finished scale-downs are found before it opens.
            for autoscaler in self._cluster.autoscalers.all():
                if found := self._registry.refresh(autoscaler.key, clock.now()):
                    self._scaler.announce_cordons(found[0])
            async with await self._link.listen(link_socket):
                if self._activators.ready():
                    with suppress(TimeoutError):
                        async with asyncio.timeout(LINK_UP_S):
                            await self._all_heard.wait()
                for worker in (self._scaling, self._publishing, self._events):
                    tasks.create_task(worker.run())
                tasks.create_task(self._api.keep_warm())
                self.ready = True
                await self._beat()

    def activator_joined(self, name: str) -> None:
        self._forget_demand(name)
        self._activators.linked.add(name)
        if self._activators.all_heard():
            self._all_heard.set()
        self._touch_all()

    def activator_left(self, name: str) -> None:
        def expire() -> None:
            if name not in self._activators.linked:
                self._forget_demand(name)

        self._activators.linked.discard(name)
        asyncio.get_running_loop().call_later(LAST_DEMAND_S, expire)
        self._touch_all()

    def reported(self, activator: str, frame: link_pb2.WireStatMessages) -> None:
        now = clock.now()
        for message in frame.messages:
            key = Key(message.namespace, message.name)
            urgent = (
                bool(activator)
                and message.HasField("demand")
                and self._activators.report(activator, key, message.demand)
            )
            revision = self._registry.get(key)
            if revision is None:
                continue
            self._registry.note_demand(revision, now)
            revision.reported_at, urgent = now, urgent or revision.plan.step is Step.READING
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
                self._scaling.add(key, urgent=True)

    async def _beat(self) -> None:
        second = int(clock.now())
        while True:
            second = max(second + 1, int(clock.now()))
            await asyncio.sleep(second - SCRAPE_LEAD_S - clock.now())
            for revision in self._registry.with_pods:
                self._scraper.read_load(revision, second - SCRAPE_LEAD_S)
                self._scraper.read_metrics(revision, older_than=second - 1)
            # Timers can fire a little early, which would put two beats in one second.
            await asyncio.sleep(second + 0.005 - clock.now())
            self._decide_all(clock.now(), tick=second % TICK_S == 0)

    def _decide_all(self, now: float, *, tick: bool) -> None:
        registry, table, all_heard = self._registry, self._table, self._activators.all_heard()
        for revision in registry.with_pods:
            # While every request passes an activator, their silence is a report of no load.
            only_proxied = (
                all_heard and table.facts.ready[revision.row] and table.facts.proxied_since[revision.row] <= now
            )
            if not self._intake.add_direct(revision, now) and only_proxied:
                self._intake.add(revision, 0)
            registry.note_demand(revision, now)
            if revision.plan.step is not Step.STEADY or not revision.autoscaler.reachable:
                self._touch(revision.key)
        self._intake.record_all(registry.by_row, now)
        if tick:
            table.tick(table.all_rows, now)
        table.note_backlog(table.all_rows, now)
        if tick:
            for revision in registry.advised:
                if revision.advice_due_at <= now:
                    before = revision.panel.doubts(), revision.plugin_failures
                    self._advisor.advise(revision, now)
                    if before != (revision.panel.doubts(), revision.plugin_failures):
                        self._touch(revision.key)
        for row in table.settle(table.all_rows, now).tolist():
            if changed := registry.by_row.get(row):
                self._touch(changed.key)

    def _forget_demand(self, activator: str) -> None:
        for key in self._activators.forget(activator):
            self._touch(key)

    def _autoscaler_changed(self, old: PodAutoscaler | None, new: PodAutoscaler | None) -> None:
        for autoscaler in filter(None, (old, new)):
            self._touch(autoscaler.key)
            self._touch_users_of(autoscaler.deployment)

    def _deployment_changed(self, old: Deployment | None, new: Deployment | None) -> None:
        if deployment := new or old:
            self._touch_users_of(deployment.key)

    def _pod_changed(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if self._activators.observe(old, new):
            self._touch_all()
        elif pod := new or old:
            self._touch_users_of(pod.deployment)

    def _owned_changed(self, old: Owned | None, new: Owned | None) -> None:
        if owned := new or old:
            self._touch(owned.owner_key)

    def _touch(self, key: Key) -> None:
        self._scaling.add(key)

    def _touch_users_of(self, deployment: Key) -> None:
        for autoscaler in self._cluster.autoscalers.group(deployment):
            self._touch(autoscaler.key)

    def _touch_all(self) -> None:
        for revision in self._registry.all():
            self._touch(revision.key)
