import asyncio

import gate
import podtide_app.arq
from arq.connections import RedisSettings

podtide_app.arq.install()


async def work(_, job):
    await asyncio.to_thread(gate.work, job)


class WorkerSettings:
    functions = (work,)
    redis_settings = RedisSettings.from_dsn(gate.REDIS_URL)
    max_jobs = 1
    job_timeout = 900
