"""Starts the scrapes of a revision's pods. None waits for another, so a pod that hangs delays nobody."""

import asyncio
import random
from collections.abc import Callable, Coroutine

from autoscaler import clock
from autoscaler.controller.revisions.revision import Member, Revision
from autoscaler.kube.resources import Key
from autoscaler.scraping.fetch import Session
from autoscaler.scraping.pod_metrics import read_metrics
from autoscaler.scraping.queue_proxy import read_stat, sample_size
from decider.removal.planner import Step


class Scraper:
    def __init__(self, session: Session, on_news: Callable[[Key], None]) -> None:
        self._session, self._on_news = session, on_news
        self._tasks: set[asyncio.Task[None]] = set()

    def read_metrics(self, revision: Revision, older_than: float) -> None:
        """Read the pods' own metrics, if the policy has any."""
        if not revision.settings.policy.scraped:
            return
        for member in revision.members.values():
            if member.started and not member.reading.under_way and member.reading.began_at < older_than:
                member.reading.under_way = True
                self._start(self._read_metrics(revision, member))

    def read_load(self, revision: Revision, now: float) -> None:
        """Read the queue-proxies of a sample of the serving pods, and of every pod that is draining."""
        spec, members = revision.settings.spec, revision.members
        serving = [members[pod.uid] for pod in revision.serving()] if spec.target_burst_capacity >= 0 else []
        random.shuffle(serving)
        # A young pod has had less than its share of long requests, and one that does not answer tells nothing.
        serving.sort(key=lambda m: (m.proxy.failure is not None, now - m.pod.created_at < spec.stable_window_s))
        draining = [members[uid] for uid in revision.plan.descent.cordons if uid in members and members[uid].started]
        for member in (*serving[: sample_size(len(serving))], *draining):
            if member.pod.has_queue_proxy and not member.proxy.under_way:
                member.proxy.under_way = True
                self._start(self._read_load(revision, member, now))

    async def _read_load(self, revision: Revision, member: Member, now: float) -> None:
        failure = member.proxy.failure
        try:
            await read_stat(self._session, member.pod.ip or "", member.proxy, now)
        finally:
            member.proxy.under_way = False
        if member.proxy.failure != failure:
            self._on_news(revision.key)

    async def _read_metrics(self, revision: Revision, member: Member) -> None:
        policy, reading, now = revision.settings.policy, member.reading, clock.now()
        problem = reading.problem(now)
        try:
            if policy.scraped:
                await read_metrics(self._session, member.pod, policy.scraped, policy.metrics_to_keep, reading, now)
        finally:
            reading.under_way = False
        if revision.plan.step is not Step.STEADY or reading.failure != problem:
            self._on_news(revision.key)

    def _start(self, scrape: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(scrape)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)
