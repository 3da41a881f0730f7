"""podtide-app's count, port and drain, across real processes."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from podtide_app._table import path_for

from tests.integration.rig import until


class Puppet:
    def __init__(self, pod, *wrapper):
        self.process = pod.start(*wrapper, sys.executable, "-S", Path(__file__).parent / "apps/puppet.py", pipes=True)

    def begin(self, line):
        self.process.stdin.write(f"{line}\n")

    def ask(self, line):
        self.begin(line)
        return self.process.stdout.readline().strip()

    def do(self, *lines):
        for line in lines:
            assert self.ask(line) == "done"
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


def servers(pod):
    """The pids of this pod's servers."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b"podtide_app._server" in (folder / "cmdline").read_bytes():
                found += [int(folder.name)] * (f"{path_for(pod.port)}\n" in (folder / "maps").read_text())
    return found


async def test_each_form_of_job_counts_while_it_runs_and_not_after_an_error(pod):
    app = Puppet(pod).do("serve()", "serve()", "from urllib.request import *", "seen = []")
    app.do(
        f"def look(): seen.append(build_opener(ProxyHandler({{}})).open('http://127.0.0.1:{pod.port}/metrics').read())"
    )
    app.do("async def later(): await asyncio.sleep(0); look(); return 7")
    app.do(r"exec('async def block():\n async with job(): await later()')")
    app.do("with job(): look()", "job(look)()", "job()(look)()", "asyncio.run(block())")
    app.do("assert asyncio.run(job(later)()) == 7", "assert job(later).__name__ == 'later'")
    app.do("assert [page.split()[-1] for page in seen] == [b'1'] * 5, seen")
    assert "ZeroDivisionError" in app.ask("with job(): 1 / 0")
    app.do("def lines(): yield")
    assert "put `with podtide_app.job():` around" in app.ask("job(lines)")
    app.do("kept = job().start()", "twice = job().start()", "twice.finish(); twice.finish()")
    assert await pod.jobs() == 1


async def test_threads_lose_no_count(pod):
    app = Puppet(pod).do("serve()", "job().start()", "sys.setswitchinterval(1e-6)")
    app.do("threads = [threading.Thread(target=churn) for _ in range(4)]")
    app.do("for each in threads: each.start()", "for each in threads: each.join()")
    assert await pod.jobs() == 1


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
async def test_a_child_counts_its_own_jobs_until_it_is_killed(pod, method):
    app = Puppet(pod).do("serve()", "job().start()", f"child = in_child({method!r})")
    await pod.reports(2)
    app.do("child.kill(); child.join()")
    assert await pod.jobs() == 1


async def test_a_forked_child_neither_ends_nor_keeps_its_parents_job_or_fetch(pod):
    app = Puppet(pod).do("serve()", "held = job().start()", "fetch = fetching(); fetch.start()")
    app.do("if not os.fork(): held.finish(); fetch.finish(); os._exit(0)", "os.wait()")
    assert await pod.jobs() == 1
    assert (await pod.call("PUT", "/drain"))[0] == 503
    app.do("in_child('fork')")
    await pod.reports(2)
    app.kill()
    await pod.drain()
    await pod.reports(1)


async def test_the_port_answers_whichever_process_dies(pod):
    first, second, third = (Puppet(pod).do("serve()", "job().start()") for _ in range(3))
    await pod.drain()
    first.kill()
    assert await pod.jobs() == 2
    (server,) = servers(pod)
    os.kill(server, signal.SIGKILL)
    await until(lambda: server not in servers(pod))
    await pod.reports(2)
    # It takes the row of the process that died.
    late = Puppet(pod).do("assert draining()")
    assert await pod.jobs() == 2
    for each in (second, third):
        each.kill()
    assert await pod.jobs() == 0
    late.kill()
    await until(lambda: not servers(pod))
    Puppet(pod).do("serve()", "assert not fetching().start()")


async def test_processes_that_start_together_share_one_server(pod):
    apps = [Puppet(pod) for _ in range(4)]
    for app in apps:
        app.begin("serve(); job().start()")
    assert [app.process.stdout.readline() for app in apps] == ["done\n"] * 4
    assert await pod.jobs() == 4
    await until(lambda: len(servers(pod)) == 1)


async def test_it_answers_while_the_gil_is_held(pod):
    Puppet(pod).do("serve()").begin("hold_the_gil()")
    await pod.reports(1)
    await pod.drain()
    assert await pod.jobs() == 1


async def test_a_job_that_passes_between_processes_is_never_missed(pod):
    Puppet(pod).do("serve()").begin("relay()")
    async with asyncio.timeout(90):
        while not await pod.jobs():
            pass
    assert all([await pod.jobs() for _ in range(100)])


async def test_a_drain_waits_for_every_fetch_and_lets_none_begin(pod):
    app = Puppet(pod).do("serve()")
    other = Puppet(pod).do("one, two = fetching(), fetching()", "assert one.start() and two.start()", "one.finish()")
    assert await pod.call("PUT", "/drain") == (503, "A fetch is still under way.\n")
    app.do("with fetching(0.05) as allowed: assert not allowed")
    other.do("assert not asyncio.run(one.__aenter__())", "job().start()", "two.finish()")
    await pod.drain()
    assert await pod.jobs() == 1
    app.begin("with fetching(200) as allowed: assert allowed and not draining()")
    await pod.resume()
    assert app.process.stdout.readline() == "done\n"


def mounting(script):
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


async def test_it_needs_no_writable_folder_but_shared_memory(pod):
    script = "for each in / /tmp /var/tmp; do mount --rbind $each $each; mount -o remount,bind,ro $each; done; cd /"
    script += "; unset TMPDIR TEMP TMP"
    app = Puppet(pod, *mounting(script))
    assert "No usable temporary directory" in app.ask("import tempfile; tempfile.gettempdir()")
    app.do("serve()", "job().start()")
    assert await pod.jobs() == 1


async def test_a_container_with_other_shared_memory_fails_the_scrape_and_the_drain(pod):
    Puppet(pod).do("serve()")
    apart = Puppet(pod, *mounting("mount -t tmpfs tmpfs /dev/shm")).do("job().start()")
    for call in (("GET", "/metrics"), ("PUT", "/drain")):
        status, text = await pod.call(*call)
        assert (status, "the same /dev/shm" in text) == (503, True)
    apart.kill()
    assert await pod.jobs() == 0


def test_no_job_starts_that_cannot_be_counted(pod):
    app = Puppet(pod, *mounting("mount -t tmpfs -o ro tmpfs /dev/shm"))
    assert "mount one writable emptyDir at /dev/shm" in app.ask("job().start()")


def test_a_port_that_is_taken_is_an_error(pod):
    with socket.create_server(("127.0.0.1", pod.port)):
        said = Puppet(pod).ask("podtide_app._keeper._START_S = 1; serve()")
    assert f"cannot serve port {pod.port}" in said
    assert "set PODTIDE_APP_ADDRESS" in said
