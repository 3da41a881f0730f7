import gate
from celery import Celery
from podtide_app.celery import Drain

app = Celery(broker=gate.REDIS_URL)
app.steps["consumer"].add(Drain)
app.task(name="work")(gate.work)
