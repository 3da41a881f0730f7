"""For arq: call `install()` in the module that has the worker's settings."""

from __future__ import annotations

import functools
from collections.abc import Coroutine
from typing import Any

from arq.worker import Worker

from podtide_app import fetching, job, serve


@functools.cache
def install() -> None:
    """Changes arq's Worker class, since its command takes no other, and none of its hooks runs around a fetch."""
    main, start_jobs, run_job = Worker.main, Worker.start_jobs, Worker.run_job

    async def serving_main(worker: Worker) -> None:
        serve()
        await main(worker)

    async def start_allowed_jobs(worker: Worker, *args: Any) -> None:
        async with fetching(wait_s=0) as allowed:
            if allowed:
                await start_jobs(worker, *args)

    def run_counted_job(worker: Worker, *args: Any) -> Coroutine[Any, Any, None]:
        # The count starts now, within the fetch. The job's task starts later.
        counted = job().start()

        async def run() -> None:
            try:
                await run_job(worker, *args)
            finally:
                counted.finish()

        return run()

    Worker.main, Worker.start_jobs, Worker.run_job = serving_main, start_allowed_jobs, run_counted_job
