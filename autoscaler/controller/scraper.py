"""Starts the scrapes of a revision's pods. None waits for another, so a pod that hangs delays nobody."""

import asyncio
from collections.abc import Callable, Coroutine

import aiohttp

from autoscaler import clock
from autoscaler.controller.revision import Member, Revision
from autoscaler.kube.resources import Key
from autoscaler.scraping.pod_metrics import read_metrics
from decider.removal.planner import Step


class Scraper:
    def __init__(self, session: aiohttp.ClientSession, on_news: Callable[[Key], None]) -> None:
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
