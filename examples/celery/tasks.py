"""A Celery app that podtide can drain. CELERY_BROKER_URL names its Redis."""

import time

from celery import Celery
from podtide_app.celery import Drain

app = Celery("tasks")
app.steps["consumer"].add(Drain)
# A drained worker still runs what it has prefetched, so the less of that, the sooner its pod can go.
app.conf.worker_prefetch_multiplier = 1


@app.task
def sleep(seconds: float) -> None:
    time.sleep(seconds)
