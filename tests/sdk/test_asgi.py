"""WorkMiddleware, with real FastAPI under `uvicorn --workers 3`."""

import asyncio
import os
import signal
from contextlib import suppress

from tests.integration.rig import until
from tests.sdk.harness import Jobs
from tests.sdk.libraries import UVICORN, post
from tests.signals.servers import free_port


async def test_work_after_the_reply_is_counted_in_every_process(pod, redis_url):
    port = free_port()
    jobs = Jobs(redis_url, post, f"127.0.0.1:{port}")
    pod.start(*UVICORN, "--workers", 3, "--host", "127.0.0.1", "--port", port, REDIS_URL=redis_url)
    await pod.reports(0)

    # The kernel chooses which process accepts, so those that have a job are stopped until each has one.
    for job in "abc":
        async with asyncio.timeout(90):
            while job not in jobs.sent:
                with suppress(ConnectionRefusedError):
                    await asyncio.to_thread(post, jobs, job)
                    jobs.sent.append(job)
        assert await pod.jobs() == len(jobs.sent)
        await until(lambda: len(jobs.started) == len(jobs.sent))
        os.kill(pid := jobs.started[-1].pid, signal.SIGSTOP)
        await until(lambda pid=pid: is_stopped(pid))
    first, *others = jobs.started
    assert len({run.pid for run in jobs.started}) == await pod.jobs() == 3

    os.kill(first.pid, signal.SIGKILL)
    for run in others:
        os.kill(run.pid, signal.SIGCONT)
    await pod.reports(2)
    await jobs.finish("b", "c")
    await pod.reports(0)

    _, client = await asyncio.open_connection("127.0.0.1", port)
    client.write(b"POST /now/abandoned HTTP/1.1\r\nHost: app\r\n\r\n")
    await until(lambda: len(jobs.started) == 4)
    client.close()
    await client.wait_closed()
    assert await pod.jobs() == 1
    await jobs.finish("abandoned")
    await pod.reports(0)


async def test_the_app_does_not_start_without_its_port(pod, redis_url, capfd):
    server = pod.start(*UVICORN, "--host", "127.0.0.1", "--port", 0, REDIS_URL=redis_url, PODTIDE_APP_ADDRESS="8081")
    assert await until(server.poll)
    assert "PODTIDE_APP_ADDRESS is '8081'" in capfd.readouterr().err


def is_stopped(pid):
    with open(f"/proc/{pid}/status") as status:
        return "(stopped)" in status.read()
