"""Wires the parts together: changes become keys on a queue, and each second all revisions are decided."""

import asyncio
import gc
import math
import socket
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial

from prometheus_client import REGISTRY

from autoscaler import clock
from autoscaler.controller.access import Doorman
from autoscaler.controller.activators import Activators
from autoscaler.controller.advisor import Advisor
from autoscaler.controller.cluster import Cluster, Deployment, Owned
from autoscaler.controller.configuration import Configuration
from autoscaler.controller.events import Events
from autoscaler.controller.gauges import Gauges
from autoscaler.controller.intake import Intake, is_credible
from autoscaler.controller.link import Link
from autoscaler.controller.marks import is_marked
from autoscaler.controller.metrics import BEAT_TIME, LINK_DROPPED
from autoscaler.controller.publisher import Publisher
from autoscaler.controller.queue import WorkQueue
from autoscaler.controller.reasons import short_reason
from autoscaler.controller.registry import Registry
from autoscaler.controller.resizer import Resizer
from autoscaler.controller.revision import CHART_STEP_S
from autoscaler.controller.scaler import Scaler
from autoscaler.controller.scraper import Scraper
from autoscaler.controller.surroundings import Surroundings
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.pods import PodRecord
from autoscaler.kube.resources import Key
from autoscaler.plugins.library import Library
from autoscaler.scraping.fetch import Session
from autoscaler.sharding.shards import Shards
from autoscaler.wire import link_pb2
from autoscaler.wire.placement import shard_of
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
# A handover waits this long for what has been learned to be written.
SAVE_S = 0.4

# The revision that the present task writes for.
_subject: ContextVar[Key | None] = ContextVar("subject", default=None)


class Controller:
    def __init__(
        self, api: Api, lease_api: Api, session: Session, cluster: Cluster, library: Library, pod_name: str
    ) -> None:
        """`lease_api` is a client of its own, so that a renewal never waits behind other writes."""
        self.shards = Shards(lease_api, cluster.namespace, pod_name, self)
        api.may_write = self._may_write
        self._api, self._cluster, self._library = api, cluster, library
        self._events = Events(api)
        self._activators = Activators(cluster.namespace)
        configuration = self._configuration = Configuration(cluster, self._events, library, self._touch_all)
        self._registry = Registry(cluster, configuration, self._activators, self._events, self._touch)
        self._table = self._registry.table
        self._intake = Intake(self._table)
        self._surroundings = Surroundings(api, cluster, self._registry.readers, self._touch)
        resizer = Resizer(api, cluster, self._activators, self._events)
        self._advisor = Advisor(self._surroundings, self._table, self._activators, self._events)
        self._scraper = Scraper(session, self._touch)
        self._link = Link(self, Doorman(lease_api, cluster.namespace, self._activators.has_address).admit)
        self._publisher = Publisher(
            api,
            cluster,
            configuration,
            self._registry,
            self._activators,
            self._advisor,
            self._surroundings,
            self._events,
        )
        self._publishing = WorkQueue(partial(self._if_owned, self._publisher.publish), PUBLISHING_WORKERS)
        self._scaler = Scaler(
            api,
            cluster,
            self._registry,
            self._advisor,
            resizer,
            self._scraper,
            self._link,
            self._events,
            self._publishing.add,
        )
        self._scaling = WorkQueue(partial(self._if_owned, self._scaler.scale), SCALING_WORKERS)
        self._all_heard = asyncio.Event()
        REGISTRY.register(Gauges(self._registry, self._activators, self.shards))

        cluster.autoscalers.listen(self._autoscaler_changed)
        cluster.deployments.listen(self._deployment_changed)
        cluster.pods.listen(self._pod_changed)
        cluster.services.listen(self._owned_changed)
        cluster.endpoints.listen(self._owned_changed)

    @property
    def ready(self) -> bool:
        """From the first Lease on. An API server that is away is no reason to cut the activators off."""
        return self.shards.membership.valid_since < math.inf

    async def run(self, link_socket: socket.socket, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as group:
            serving = group.create_task(self._serve(link_socket))
            await stop.wait()
            await self.shards.leave()
            serving.cancel()

    async def _serve(self, link_socket: socket.socket) -> None:
        async with asyncio.TaskGroup() as tasks:
            caches = [*self._cluster.caches(), self.shards.leases]
            for cache in caches:
                tasks.create_task(cache.run())
            for cache in caches:
                await cache.synced.wait()
            # Keeps what has been read out of later collections, which shortens their pauses.
            gc.freeze()
            self._configuration.plugins_changed()
            tasks.create_task(self._library.follow(self._configuration.plugins_changed))
            async with await self._link.listen(link_socket):
                if self._activators.ready():
                    with suppress(TimeoutError):
                        async with asyncio.timeout(LINK_UP_S):
                            await self._all_heard.wait()
                for worker in (self._scaling, self._publishing, self._events, self._surroundings, self.shards):
                    tasks.create_task(worker.run())
                tasks.create_task(self._api.keep_warm())
                await self._beat()

    def shards_gained(self, epochs: Mapping[int, int]) -> None:
        cluster = self._cluster
        # A claim replaces the shard's cordons, so half-finished scale-downs are found first.
        for deployment in {pod.deployment for pod in cluster.pods.all() if is_marked(pod)}:
            for autoscaler in cluster.autoscalers.group(deployment):
                if shard_of(autoscaler.key) in epochs and (
                    found := self._registry.refresh(autoscaler.key, clock.now())
                ):
                    self._scaler.announce_cordons(found[0])
        self._link.claim(epochs)
        for autoscaler in cluster.autoscalers.all():
            if shard_of(autoscaler.key) in epochs:
                self._scaling.add(autoscaler.key, urgent=bool(cluster.pods.group(autoscaler.deployment)))
        # Those of revisions that have left the class, and are still to be handed over.
        for service in cluster.services.all():
            if shard_of(service.owner_key) in epochs:
                self._scaling.add(service.owner_key)
        for key in filter(self.shards.owns, self._activators.waited_for()):
            self._scaling.add(key, urgent=True)

    def shards_lost(self, shards: Collection[int]) -> None:
        self._link.disclaim(shards)
        for revision in [each for each in self._registry.all() if shard_of(each.key) in shards]:
            self._registry.forget(revision)

    async def save(self, shards: Collection[int]) -> None:
        revisions = [each for each in self._registry.advised | self._registry.with_pods if shard_of(each.key) in shards]

        async def save_some() -> None:
            while revisions:
                revision = revisions.pop()
                try:
                    await self._publisher.save(revision)
                    await asyncio.sleep(0)
                except ApiError:
                    # Most likely a conflict with a write that the cache has yet to show.
                    revisions.append(revision)
                    await asyncio.sleep(SAVE_S / 20)

        with suppress(TimeoutError):
            async with asyncio.timeout(SAVE_S):
                await asyncio.gather(*(save_some() for _ in range(PUBLISHING_WORKERS)))

    async def _if_owned(self, work: Callable[[Key], Awaitable[float | None]], key: Key) -> float | None:
        _subject.set(key)
        return await work(key) if self.shards.owns(key) else None

    def _may_write(self) -> bool:
        key = _subject.get()
        return self.shards.membership.valid and (key is None or self.shards.owns(key))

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
                if urgent and self.shards.owns(key):
                    self._scaling.add(key, urgent=True)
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
            with BEAT_TIME.time():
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
            if revision.plan.step is not Step.STEADY or not revision.autoscaler.reachable or revision.stuck:
                self._touch(revision.key)
            if (int(now) + revision.row) % CHART_STEP_S == 0:
                sample = (
                    int(now // CHART_STEP_S),
                    round(table.results.panic.item(revision.row), 2),
                    len(revision.members),
                )
                revision.chart = [*revision.chart[-59:], sample]
                # The reason, and what is to be saved, can change while the decision stands.
                if (
                    short_reason(revision, table) != revision.stored_reason
                    or revision.panel.advises
                    or revision.settings.spec.scale_down_delay_s
                ):
                    self._publishing.add(revision.key)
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
        if self.shards.owns(key):
            self._scaling.add(key)

    def _touch_users_of(self, deployment: Key) -> None:
        for autoscaler in self._cluster.autoscalers.group(deployment):
            self._touch(autoscaler.key)

    def _touch_all(self) -> None:
        for revision in self._registry.all():
            self._touch(revision.key)
