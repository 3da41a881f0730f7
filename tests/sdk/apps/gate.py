"""The job that every test app runs. It says where it runs, and ends when the test lets it: see `Jobs` in harness.py."""

import os
import socket
import time

from redis import Redis

REDIS_URL = os.environ["REDIS_URL"]


def work(job):
    pod = os.environ.get("POD_NAME") or socket.gethostname()
    with Redis.from_url(REDIS_URL) as redis:
        redis.rpush("started", f"{job} {pod} {os.getpid()}")
        while not redis.exists(f"open-{job}", f"open-{pod}"):
            time.sleep(0.1)
        redis.rpush("finished", job)
