"""The real libraries that podtide-app is tested with. Each entry of LIBRARIES joins the test in the sandbox."""

import http.client
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass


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


UVICORN = ["python", "-m", "uvicorn", "fastapi_app:app", "--timeout-worker-healthcheck", "120"]

LIBRARIES = {
    "fastapi": Library([*UVICORN, "--workers", "2", "--host", "0.0.0.0", "--port", "8080"], post),
}
