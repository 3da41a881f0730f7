import gate
from fastapi import BackgroundTasks, FastAPI
from podtide_app.asgi import WorkMiddleware

app = FastAPI()
app.add_middleware(WorkMiddleware)


@app.post("/later/{job}")
async def later(job: str, tasks: BackgroundTasks):
    tasks.add_task(gate.work, job)


@app.post("/now/{job}")
def now(job: str):
    gate.work(job)
