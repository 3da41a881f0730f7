"""Requests with sizes."""

import pytest

from autoscaler.kube.pods import Memory
from autoscaler.kube.sizing import MIB, Growth, Sizing
from tests.activator.frames import client_of
from tests.activator.rig import APP, OK, autoscaler, request, until

ROWS = Sizing("X-Rows", budget=100)


def job(rows):
    return request(f"/{rows}", f"x-rows: {rows}", method="POST")


@pytest.mark.parametrize(
    ("sizing", "data", "status"),
    [
        (ROWS, request(), 200),
        (ROWS, job(100), 200),
        (ROWS, job(101), 413),
        (ROWS, job("9" * 5000), 413),
        (ROWS, job("-1"), 400),
        (ROWS, job("1e2"), 400),
        (ROWS, request("/", "X-Rows: 1", "X-Rows: 2"), 400),
        (ROWS, request(method="POST", body=b"x"), 400),
        (Sizing(budget=3), request(method="POST", body=b"abc"), 200),
        (Sizing(budget=3), request(method="POST", body=b"abcd"), 413),
        (Sizing(budget=3), request("/", "Transfer-Encoding: chunked", method="POST"), 411),
        (Sizing("X-Rows", memory=Growth(MIB, MIB, ceiling=10 * MIB)), job(10), 413),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_size_is_read_or_refused(rig, sizing, data, status):
    rig.show(autoscaler(sizing=sizing))
    await rig.pod(OK)
    assert (await rig.ask(data)).status == status


async def test_over_http2_too(rig):
    rig.show(autoscaler(sizing=ROWS))
    client = await client_of(rig)
    assert (await client.whole(client.request("/", ("x-rows", "101")))).fields[":status"] == "413"


async def test_the_budget_holds_and_small_jobs_do_not_overtake(rig):
    rig.show(autoscaler(sizing=ROWS))
    controller, pod = await rig.controller(), await rig.pod()
    await rig.send(job(60))
    first = await pod.next()
    for rows in (70, 10, 20):
        await rig.hold(job(rows))
    await controller.sees(work_waiting=100, work_by_pod={pod.record.uid: 60})
    first.peer.send(OK)
    await until(lambda: sorted(pod.paths) == ["/10", "/20", "/60", "/70"])
    pod.close()


async def test_a_pod_that_is_about_to_shrink_gets_no_large_job(rig, monkeypatch):
    monkeypatch.setattr("activator.queue.jobs.SHRINK_AFTER_S", 0.2)
    rig.show(autoscaler(sizing=Sizing("X-Rows", memory=Growth(MIB, MIB, ceiling=99 * MIB, least=10 * MIB))))
    controller, pod = await rig.controller(), await rig.pod(OK, memory=Memory("app", 0, 50 * MIB, 50 * MIB))
    await controller.sees(memory={pod.record.uid: 10 * MIB})
    client = await rig.hold(job(30))
    rig.show(pod.record, memory=Memory("app", 0, 10 * MIB, 10 * MIB))
    await controller.sees(memory={pod.record.uid: 31 * MIB})
    rig.show(pod.record, memory=Memory("app", 0, 31 * MIB, 10 * MIB))
    assert rig.router.revisions[APP].waiting == 1
    rig.show(pod.record, memory=Memory("app", 0, 31 * MIB, 31 * MIB))
    assert (await client.message()).status == 200
