"""A server with several processes behind one port, each of which may have its own gauge."""

import asyncio
import itertools
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from autoscaler.controller.scraping.fetch import Session
from autoscaler.controller.scraping.pod_metrics import PAGES_BEFORE_REMOVAL, Care, Reading, read_metrics
from autoscaler.controller.scraping.processes import Processes
from autoscaler.policy.settings.policy import Scrape
from podtide import Pod
from tests.controller.rig import throughout, until
from tests.controller.test_evictions import GUARDED
from tests.plugins.rig import share


def page(start, cpu=1, jobs=0):
    return f"jobs {jobs}\nprocess_start_time_seconds {start}\nprocess_cpu_seconds_total {cpu}\n"


@pytest.fixture
async def serve():
    """Starts a real server, and gives it one job. Returns a function that reads it as before a removal."""

    async def start(processes, gauge):
        command = [sys.executable, Path(__file__).with_name("forking_server.py"), str(processes), gauge]
        server = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        pod = SimpleNamespace(ip="127.0.0.1", app_port=int(server.stdout.readline()), app_instance="1")
        await session.call("GET", pod.ip, pod.app_port, "/job")
        reading = Reading()

        async def read():
            await read_metrics(session, pod, Scrape(), {"jobs"}, reading, 0, share(), care=Care.LEAVING)
            assert reading.failure is None
            return Pod(name="pod", metrics=reading.metrics).metric("jobs"), reading.doubt

        return read

    with ExitStack() as stack:
        async with Session() as session:
            yield start


async def test_the_job_of_one_real_process_in_three_is_found_and_the_rest_is_in_doubt(serve):
    read = await serve(3, "own")
    async with asyncio.timeout(30):
        while not all(found := await read()):
            pass
    assert found[0] == 1
    assert "podtide-app" in found[1]
    assert "multiprocess mode" in found[1]


@pytest.mark.parametrize(("processes", "gauge"), [(1, "own"), (3, "shared")])
async def test_one_real_process_or_a_shared_gauge_is_no_doubt(serve, processes, gauge):
    read = await serve(processes, gauge)
    assert [await read() for _ in range(3)] == [(1, None)] * 3


@pytest.mark.parametrize(
    ("pages", "are_several"),
    [
        pytest.param([page(100), page(100, 2), page(100, 2)], False, id="one process"),
        pytest.param([page(100, 9), page(160, 1), page(160, 2)], False, id="a worker is replaced"),
        pytest.param([page(100.25), page(101.25), page(100.25)], False, id="the boot time wavers"),
        pytest.param(["a 1\nprocess_cpu_seconds_total 9\n", "a 1\nprocess_cpu_seconds_total 5\n"], False, id="a sum"),
        pytest.param([page(100), page("soon"), page("NaN"), page(100)], False, id="nonsense"),
        pytest.param([page(100), page(100.01), page(100), page(100)], True, id="an older process answers"),
        pytest.param([page(100, 1.5), page(100, 1.4)], True, id="forked at the same moment"),
    ],
)
def test_what_shows_several_processes(pages, are_several):
    processes = Processes()
    for each in pages:
        processes.note(each.encode())
    assert processes.are_several == are_several


def answer_in_turn(rig, pages):
    """A kept connection gives the first page, and new ones each page in turn. Returns how many each call asked for."""
    asked = []

    async def fetch_again(*_, times):
        asked.append(times)
        for each in itertools.islice(itertools.cycle(reversed(pages)), times):
            yield each.encode()

    rig.fetch_again = fetch_again
    return asked


async def test_work_that_only_a_new_connection_shows_holds_until_it_ends(rig):
    app = await rig.running(2, policy=GUARDED)
    app.serve_metrics("jobs 0")
    answer_in_turn(rig, pages := ["jobs 0", "jobs 1"])
    assert await app.delete_as("app-0") == 404
    await throughout(lambda: app.exists("app-0"), 30)
    pages[1] = "jobs 0"
    await until(lambda: not app.exists("app-0"))


async def test_a_process_that_has_stopped_answering_is_a_doubt_which_shows_before_any_removal(rig):
    app = await rig.running(2, policy=GUARDED)
    app.serve_metrics(page(100))
    answer_in_turn(rig, pages := [page(100), page(100.01)])
    await until(lambda: app.state("MetricsReadable") == ("False", "SeveralProcesses"))
    pages.pop()
    assert await app.delete_as("app-0") == 404
    await throughout(lambda: app.exists("app-0"), 30)
    assert "podtide-app" in app.condition("ScaleDownAllowed")["message"]


async def test_a_long_job_does_not_cost_many_pages_each_second(rig):
    app = await rig.running(2, policy=GUARDED)
    app.serve_metrics("jobs 1")
    asked = answer_in_turn(rig, ["jobs 1"])
    assert await app.delete_as("app-0") == 404
    await throughout(lambda: app.exists("app-0"), 60)
    assert 0 < asked.count(PAGES_BEFORE_REMOVAL) <= 8
