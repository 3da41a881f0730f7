"""curl and nghttp2's programs against the proxy."""

import asyncio
import os
import shutil

import pytest

from tests.activator.rig import LOOPBACK, OK, autoscaler, pod_record, until


def program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"{name} is not installed; .ci/run names its package")
    return path


async def output(name, *words):
    process = await asyncio.create_subprocess_exec(program(name), *words, stdout=asyncio.subprocess.PIPE)
    printed, _ = await process.communicate()
    assert process.returncode == 0
    return printed


def curl(rig, *words):
    return asyncio.ensure_future(output("curl", "-qsSf", "--noproxy", "*", "-H", "Host: app.ns", *words))


@pytest.fixture
async def nghttpd(rig, tmp_path):
    (tmp_path / "index.html").write_bytes(bytes(range(256)) * 1000)
    with rig.reserve_port() as reserved:
        port = reserved.getsockname()[1]
    words = ("--no-tls", "--echo-upload", "--trailer=checked: yes", "-a", LOOPBACK, "-d", tmp_path, str(port))
    process = await asyncio.create_subprocess_exec(program("nghttpd"), *words)
    yield pod_record(port)
    process.terminate()
    await process.wait()


@pytest.mark.parametrize("options", [["--http1.0"], ["-H", "Transfer-Encoding: chunked"], ["--http2"]], ids=str)
async def test_curl_wakes_a_revision(rig, options):
    fetching = curl(rig, *options, "--data", "sent", rig.url)
    await until(lambda: rig.router.held.requests)
    pod = await rig.pod(OK)
    assert (await fetching, pod.requests[0].body) == (b"ok", b"sent")


async def test_curl_over_http2(rig, nghttpd, tmp_path):
    file = tmp_path / "index.html"
    fetching = curl(rig, "--http2-prior-knowledge", "--data-binary", f"@{file}", rig.url)
    await until(lambda: rig.router.held.requests)
    rig.show(nghttpd)
    assert await fetching == file.read_bytes()
    assert b"content-length: 256000" in await curl(rig, "--http2-prior-knowledge", "--head", rig.url)


async def test_nghttp_with_padding_continuations_trailers_and_a_tiny_window(rig, nghttpd, tmp_path):
    rig.show(nghttpd)
    options = ("-nv", "--padding=200", "--continuation", "--window-bits=10", "--trailer=sent: yes", "--expect-continue")
    printed = await output("nghttp", *options, "-d", tmp_path / "index.html", "-H", ":authority: app.ns", rig.url)
    assert b":status: 200" in printed
    assert b"Some requests were not processed" not in printed
    assert b"checked: yes" in await output("nghttp", "-nv", "-H", ":authority: app.ns", rig.url)


async def test_h2load_loses_nothing_at_a_concurrency_limit(rig, nghttpd):
    rig.show(autoscaler(container_concurrency=7))
    rig.show(nghttpd)
    printed = await output("h2load", "-n300", "-c4", "-m50", "-H", ":authority: app.ns", rig.url)
    assert b"300 succeeded, 0 failed" in printed
    assert b"300 2xx" in printed
