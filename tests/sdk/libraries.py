"""The real libraries that podtide-app is tested with. Each entry of LIBRARIES joins the test in the sandbox."""

import http.client
import pickle
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta

import rq
from celery import Celery
from dramatiq import Message
from dramatiq.brokers.redis import RedisBroker
from redis import Redis

from autoscaler.sandbox.folders import cache_home, exclusively


@dataclass
class Library:
    # Starts a pod's workers, with apps/ on the path and REDIS_URL set.
    command: list[str]
    # Given the test's `Jobs`, whose `url` is the Redis, and a job's name: has some worker call `gate.work(job)`.
    send: Callable


def post(jobs, job):
    with closing(http.client.HTTPConnection(jobs.server, timeout=90)) as connection:
        connection.request("POST", f"/later/{job}", headers=jobs.headers)
        assert connection.getresponse().status == 200


def send_celery(jobs, job, delay_s=None):
    with Celery(set_as_current=False) as app, app.connection_for_write(jobs.url) as connection:
        app.send_task("work", [job], countdown=delay_s, connection=connection)


def send_rq(jobs, job, delay_s=None):
    with Redis.from_url(jobs.url) as redis:
        queue = rq.Queue(connection=redis)
        if delay_s:
            queue.enqueue_in(timedelta(seconds=delay_s), "gate.work", job)
        else:
            queue.enqueue("gate.work", job, job_timeout=-1)


def send_dramatiq(jobs, job, delay_s=None):
    message = Message("default", "work", (job,), {}, {})
    RedisBroker(client=jobs.redis, middleware=[]).enqueue(message, delay=delay_s and delay_s * 1000)


class Arq:
    """arq needs an older redis than podtide does, so its workers get packages of their own, once, in the cache."""

    PACKAGES = ("arq==0.28.0", "redis==5.3.1", "async-timeout==5.0.1", "click==8.1.8", "pyjwt==2.10.1")

    @property
    def command(self):
        folder = cache_home() / self.PACKAGES[0].replace("==", "-")
        with exclusively("arq"):
            if not (folder / "complete").exists():
                shutil.rmtree(folder, ignore_errors=True)
                install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
                subprocess.run([*install, *self.PACKAGES], check=True)
                (folder / "complete").touch()
        script = 'for _ in 1 2; do PYTHONPATH="$0:$PYTHONPATH" python -m arq arq_app.WorkerSettings & done; wait'
        return ["sh", "-c", script, str(folder)]

    @staticmethod
    def send(jobs, job, delay_s=0):
        """As arq's `enqueue_job` does, which this process cannot import."""
        now_ms = int(time.time() * 1000)
        jobs.redis.set(f"arq:job:{job}", pickle.dumps({"t": None, "f": "work", "a": (job,), "k": {}, "et": now_ms}))
        jobs.redis.zadd("arq:queue", {job: now_ms + delay_s * 1000})


CELERY = "python -m celery --app celery_app worker --concurrency 2 --prefetch-multiplier 2 --without-mingle"
RQ = 'exec python -m rq.cli worker-pool -n 2 --url "$REDIS_URL" --worker-class podtide_app.rq.Worker'
DRAMATIQ = "python -m dramatiq dramatiq_app:broker --processes 2 --threads 1"
UVICORN = ["python", "-m", "uvicorn", "fastapi_app:app", "--timeout-worker-healthcheck", "120"]

LIBRARIES = {
    "celery": Library(CELERY.split(), send_celery),
    "rq": Library(["sh", "-c", RQ], send_rq),
    "dramatiq": Library(DRAMATIQ.split(), send_dramatiq),
    "arq": Arq(),
    "fastapi": Library([*UVICORN, "--workers", "2", "--host", "0.0.0.0", "--port", "8080"], post),
}
