"""Each second: scrape, record the load, and decide for all revisions at once."""

import asyncio

from autoscaler import clock
from autoscaler.controller.link.activators import Activators
from autoscaler.controller.link.intake import Intake
from autoscaler.controller.revisions.registry import Registry
from autoscaler.controller.revisions.revision import CHART_STEP_S, Revision
from autoscaler.controller.scaling.advisor import Advisor
from autoscaler.controller.scaling.scraper import Scraper
from autoscaler.controller.telling.metrics import BEAT_TIME
from autoscaler.controller.telling.reasons import short_reason
from autoscaler.controller.work import Work
from decider.counting.table import TICK_S
from decider.removal.planner import Step

# Scrapes start this long before the second that they are recorded in.
SCRAPE_LEAD_S = 0.25


class Beat:
    def __init__(
        self, registry: Registry, activators: Activators, intake: Intake, advisor: Advisor, scraper: Scraper, work: Work
    ) -> None:
        self._registry, self._table, self._activators, self._intake = registry, registry.table, activators, intake
        self._advisor, self._scraper, self._work = advisor, scraper, work

    async def run(self) -> None:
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
                self._work.touch(revision.key)
            if (int(now) + revision.row) % CHART_STEP_S == 0:
                self._sample(revision, now)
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
                        self._work.touch(revision.key)
        for row in table.settle(table.all_rows, now).tolist():
            if changed := registry.by_row.get(row):
                self._work.touch(changed.key)

    def _sample(self, revision: Revision, now: float) -> None:
        load = round(self._table.results.panic.item(revision.row), 2)
        revision.chart = [*revision.chart[-59:], (int(now // CHART_STEP_S), load, len(revision.members))]
        # The reason, and what is to be saved, can change while the decision stands.
        may_save = revision.has_learned or revision.settings.spec.scale_down_delay_s
        if may_save or short_reason(revision, self._table) != revision.stored_reason:
            self._work.publishing.add(revision.key)
