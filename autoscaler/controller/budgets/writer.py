"""Stores what `Budgets` proposes. No revision hears of a rise before its reservation is in the record."""

import asyncio

from autoscaler.controller.budgets.budgets import Budgets
from autoscaler.controller.budgets.records import Records
from autoscaler.controller.queue import WorkQueue
from autoscaler.kube.client import ApiError
from autoscaler.kube.resources import Key
from autoscaler.runtime import clock

WORKERS = 4
# Changes that come quicker than this are planned for together.
PAUSE_S = 0.02


class BudgetWriter:
    def __init__(self, budgets: Budgets, records: Records, queue: WorkQueue) -> None:
        self._budgets, self._records, self._queue = budgets, records, queue

    async def run(self) -> None:
        await self._queue.run(self._settle, WORKERS)

    async def _settle(self, key: Key) -> float | None:
        if not (proposal := self._budgets.propose(key.name, clock.now())):
            return None
        try:
            if proposal.is_new:
                await self._records.write(key.name, proposal.record, proposal.budget.resource, proposal.plan.entries)
        except ApiError as error:
            if error.status in (400, 403, 413, 422):
                self._budgets.refused(proposal, error.status)
            raise
        self._budgets.stored(proposal)
        await asyncio.sleep(PAUSE_S)
        return self._budgets.recheck_s(key.name)
