"""The text of a metrics page, and the time and memory that pages may take."""

import asyncio
import tracemalloc
from types import SimpleNamespace

import pytest

from autoscaler.controller.scraping.allowance import ScrapeAllowance
from autoscaler.controller.scraping.fetch import ScrapeError, Session, TooLargeError
from autoscaler.controller.scraping.pod_metrics import Reading, read_metrics
from autoscaler.kube.resources import Key
from autoscaler.policy.settings.policy import Scrape
from autoscaler.runtime.time_slices import TimeSlices
from podtide import Pod
from tests.integration.rig import until
from tests.plugins.rig import share

MANY_LABELS = "".join(f'a{{n="{n}",{",".join(f"l{i:x}={chr(34) * 2}" for i in range(530))}}} 0\n' for n in range(100))
MANY_SERIES = "".join(f'a_total{{route="/api/v1/r{n}",code="200"}} {n}\n' for n in range(5000))
LONG_LABELS = "".join(f'a{{n="{n}\U0001f600{"x" * 3000}"}} 1\n' for n in range(200))
POD = SimpleNamespace(ip="pod", app_port=8080)


async def scrape(page, names=None, *, of=None, reading=None, now=0, session=None):
    async def fetch(*_):
        return page.encode()

    reading = reading or Reading()
    await read_metrics(session or SimpleNamespace(fetch=fetch), POD, Scrape(), names, reading, now, of or share())
    return reading


@pytest.mark.parametrize("filtered", [True, False])
@pytest.mark.parametrize(
    ("page", "name", "labels"),
    [
        ('{"jobs.active"} 3', "jobs.active", {}),
        ('# TYPE "größe" gauge\n{"größe", "queue.name"="a"} 3', "größe", {"queue.name": "a"}),
        ('{q="a","jobs.active"} 3', "jobs.active", {"q": "a"}),
        ('jobs{,q="a"} 3', "jobs", {"q": "a"}),
        ('{__name__="jobs",q="a"} 3', "jobs", {"q": "a"}),
        ("jobs.active 3", "jobs.active", {}),
        ('jobs.active{q="a"} 3 1700000000000', "jobs.active", {"q": "a"}),
        ('jobs 3 # {trace="x"} 1 1700000000.5\n# EOF', "jobs", {}),
        ('jobs{q="a\u2028b\x85c\x0cd"} 3', "jobs", {"q": "a\u2028b\x85c\x0cd"}),
        ('jobs{q="} \\"\\\\n\\n",} 3 1700000000 # {trace="x"} 1', "jobs", {"q": '} "\\n\n'}),
        ('\ufeff\tjobs { q = "a" }\t3e0\r\n', "jobs", {"q": "a"}),
    ],
)
async def test_names_and_labels_may_be_any_text(page, name, labels, filtered):
    reading = await scrape(page, {name} if filtered else None)
    assert (reading.failure, Pod(name="pod", metrics=reading.metrics).metric(name, labels)) == (None, 3)
    assert reading.metrics.was_read


@pytest.mark.parametrize(
    "line", ["jobs3", "jobs", 'jobs{a="1",a="2"} 3', "jobs{a} 3", 'jobs{a="1" b="2"} 3', "jobs 1_0"]
)
async def test_a_malformed_line_fails_the_scrape(line):
    assert "other than Prometheus text" in (await scrape(line, {"jobs"})).failure


@pytest.mark.parametrize(
    "page",
    ["3", "1.5\n", "NaN", "{} 3", "2026-01-01 12", "active-jobs 3", f'{{"a":"{"x" * 5000}"}}', "<html>" + "x" * 5000],
    ids=lambda page: page[:16],
)
async def test_other_text_never_passes_for_a_page_that_lacks_the_metric(page):
    assert not (await scrape(page, {"jobs"})).metrics.was_read


async def test_a_malformed_line_of_another_metric_does_no_harm():
    reading = await scrape(f"first 1\nother{{ 1\nhuge {'9' * 400}\njobs 3", {"jobs"})
    assert Pod(name="pod", metrics=reading.metrics).metric("jobs") == 3
    assert "other than Prometheus text" in (await scrape(f"huge {'9' * 400}")).failure


async def test_a_quoted_name_has_its_type():
    page = '# TYPE "a \\"b\\"" counter\n{"a \\"b\\""} %d'
    reading = await scrape(page % 1)
    await scrape(page % 5, reading=reading, now=2)
    assert Pod(name="pod", metrics=reading.metrics).metric('a "b"') == 2


async def test_a_scrape_of_the_former_port_does_not_count():
    reading = Reading()

    async def fetch(*_):
        # As the registry does when podtide.dev/port changes.
        reading.require(None, ())
        reading.require(Scrape(), {"jobs"})
        return b"jobs 0"

    await scrape("", {"jobs"}, reading=reading, session=SimpleNamespace(fetch=fetch))
    assert not reading.metrics


async def test_a_series_keeps_its_rate_when_its_labels_change_order():
    reading = await scrape('n_total{a="1",b="2"} 100')
    await scrape('n_total{b="2",a="1"} 104', reading=reading, now=2)
    assert [sample.value for sample in reading.metrics["n_total"]] == [2]


@pytest.mark.parametrize("page", [MANY_LABELS, MANY_SERIES, "b 1\n" * 200_000], ids=["labels", "series", "lines"])
async def test_others_get_turns_while_a_page_is_read(page, monkeypatch):
    ticks = iter(range(10**9))
    # Every look at the clock takes a tenth of a slice.
    monkeypatch.setattr("autoscaler.runtime.time_slices.clock", SimpleNamespace(now=lambda: next(ticks) / 10_000))
    monkeypatch.setattr("autoscaler.runtime.time_slices.REST_S", 0)
    reading, turns = asyncio.create_task(scrape(page, {"a"})), 0
    while not reading.done():
        await asyncio.sleep(0)
        turns += 1
    assert reading.result().failure is None
    assert turns > 8


async def test_a_namespace_with_many_long_jobs_gets_no_more_turns_than_another(monkeypatch):
    for name in ("FIRST_SLICE_S", "SLICE_S", "REST_S"):
        monkeypatch.setattr(f"autoscaler.runtime.time_slices.{name}", 0)
    slices, order = TimeSlices(), []

    async def work(namespace, name):
        async with slices.job((namespace, name)) as job:
            for _ in range(10):
                await job.checkpoint()
                order.append(namespace)

    await asyncio.gather(*(work("noisy", str(n)) for n in range(20)), work("quiet", "app"))
    assert order[:22].count("quiet") == 10


@pytest.mark.parametrize("page", [MANY_LABELS, MANY_SERIES, LONG_LABELS], ids=["labels", "series", "long labels"])
async def test_the_allowance_counts_no_less_than_a_reading_takes(page, monkeypatch):
    monkeypatch.setattr("autoscaler.runtime.time_slices.REST_S", 0)
    allowance = ScrapeAllowance(2**30, TimeSlices())
    reading = await scrape(page, of=allowance.of(Key("n", "app")))
    tracemalloc.start()
    try:
        await scrape(page, of=allowance.of(Key("n", "app")), reading=reading, now=1)
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert taken <= allowance.series_bytes
    del reading
    assert allowance.series_bytes == 0


async def test_a_revision_that_sends_too_much_is_refused_and_leaves_room_for_others():
    allowance = ScrapeAllowance(80 * 2**20, TimeSlices())
    noisy = [await scrape(MANY_SERIES, of=allowance.of(Key("n", "noisy"))) for _ in range(3)]
    assert noisy[0].failure is None
    assert "raise the controller's memory limit" in noisy[-1].failure
    assert (
        await scrape(MANY_SERIES[: MANY_SERIES.index("\n", 9000)], of=allowance.of(Key("n", "quiet")))
    ).failure is None


async def test_a_revision_gives_back_memory_when_its_share_shrinks():
    allowance, page = ScrapeAllowance(4 * 2**20, TimeSlices()), "".join(f'a{{n="{n}"}} 1\n' for n in range(100))
    first, second = allowance.of(Key("n", "first")), allowance.of(Key("n", "second"))
    readings = [await scrape(page, of=first) for _ in range(5)]
    others = [await scrape(page, of=second) for _ in range(3)]
    assert not any(each.failure for each in readings + others)
    for now in (1, 2):
        for reading in readings:
            await scrape(page, of=first, reading=reading, now=now)
    assert {bool(each.failure) for each in readings} == {True, False}


@pytest.mark.parametrize(
    ("noisy", "fetched"), [(["a"] * 10, 2), (list("abcdefghij"), 4)], ids=["revision", "namespace"]
)
async def test_pods_that_hang_take_only_some_of_the_room_for_large_pages(noisy, fetched):
    allowance, fetching, release = ScrapeAllowance(2**27, TimeSlices()), [], asyncio.Event()

    async def fetch(*request):
        if request[-1] < 2**20:
            raise TooLargeError
        fetching.append(request)
        await release.wait()
        return b"a 1"

    session = SimpleNamespace(fetch=fetch)
    keys = [*(Key("noisy", name) for name in noisy), Key("quiet", "app")]
    scrapes = asyncio.gather(*(scrape("", of=allowance.of(key), session=session) for key in keys))
    await until(lambda: fetching)
    assert len(fetching) == fetched + 1
    release.set()
    assert not any(reading.failure for reading in await scrapes)


async def test_a_reply_in_very_many_chunks_is_refused():
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + b"1\r\n\n\r\n" * 30_000 + b"0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server, Session() as session:
        with pytest.raises(ScrapeError, match="pieces"):
            await session.fetch(*server.sockets[0].getsockname(), "/", "*/*", 2**20)
