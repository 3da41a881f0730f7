"""The kind `kafka`, against librdkafka's mock cluster."""

import asyncio
import logging
import ssl
import struct
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from confluent_kafka import Producer, TopicPartition

from autoscaler.policy.source_kinds.kafka import MECHANISMS, kafka
from decider.plugins.sources import close_clients, read
from podtide import SignalValue, Source, SourceError
from tests.signals.kafka_server import PARTITIONS, PASSWORD, READS, USER, MockCluster, front_of
from tests.signals.servers import certificates, free_port

pytestmark = pytest.mark.xdist_group("kafka")

LOGIN = {"username": USER, "password": f"{PASSWORD}\n"}
TOPICS = (f"topic-{number}" for number in count())


@pytest.fixture(scope="module")
def cluster():
    cluster = MockCluster()
    yield cluster
    cluster.producer.close()


@pytest.fixture
def topic(cluster):
    cluster.producer.list_topics(name := next(TOPICS), timeout=60)
    return name


@pytest.fixture
async def front(cluster):
    async with front_of(cluster) as front:
        yield front


@pytest.fixture
async def lag(front, topic):
    source = Source(url=f"kafka://{front.servers}")

    async def lag(**options):
        result = await read(kafka, source, {"topic": topic, "group": "billing", **options})
        assert result.most_pods == PARTITIONS
        return result.value

    yield lag
    await close_clients(source)
    assert {kind for kind, _ in front.requests} <= set(READS)


async def read_once(source, topic):
    try:
        return await read(kafka, replace(source, clients=(clients := {})), {"topic": topic, "group": "billing"})
    finally:
        await close_clients(Source(clients=clients))


def edit_rows(change):
    def edit(reply):
        reply.topics = [(*head, [new for row in rows if (new := change(row))]) for *head, rows in reply.topics]

    return edit


async def test_the_lag_is_what_the_group_has_not_committed(cluster, topic, front, lag):
    cluster.produce(topic, {0: 10, 1: 20, 2: 5})
    cluster.commit(topic, "billing", {0: 4, 1: 20})
    assert await lag() == 6 + 0 + 5
    assert await lag(group="other") == 35
    cluster.commit(topic, "billing", {0: 10, 2: 5})
    assert await asyncio.gather(lag(), lag(), lag()) == [0, 0, 0]
    cluster.produce(topic, {3: 1})
    assert (await lag(), await lag()) == (1, 1)
    assert len(front.clients) <= len(cluster.ports)


async def test_the_mock_is_read_without_the_front_and_past_a_broker_that_is_down(cluster, topic):
    cluster.produce(topic, {0: 7})
    source = Source(url=f"kafka://127.0.0.1:{free_port()},{cluster.servers}")
    assert await read_once(source, topic) == SignalValue(7, most_pods=PARTITIONS)


async def test_a_new_group_is_woken_even_on_an_empty_topic(cluster, topic, lag):
    assert await lag() == 1
    cluster.commit(topic, "billing", {0: 0})
    assert await lag() == 0


async def test_consumers_that_start_at_the_end_keep_a_pod_until_every_partition_has_an_offset(cluster, topic, lag):
    cluster.produce(topic, {0: 50, 1: 50})
    assert await lag(offset_reset="latest") == 1
    cluster.commit(topic, "billing", {0: 40})
    assert await lag(offset_reset="latest") == 10
    cluster.commit(topic, "billing", {0: 50, 1: 50, 2: 0})
    assert await lag(offset_reset="latest") == 1
    cluster.commit(topic, "billing", {3: 0})
    assert await lag(offset_reset="latest") == 0


async def test_messages_that_retention_has_deleted_do_not_count(cluster, topic, lag):
    # The mock keeps 5 MiB of each partition.
    for _ in range(12):
        cluster.produce(topic, {0: 1}, bytes(900_000))
    cluster.commit(topic, "billing", {0: 1})
    with cluster.consumer("observer") as consumer:
        start, end = consumer.get_watermark_offsets(TopicPartition(topic, 0), timeout=60)
    assert start > 1
    assert await lag() == end - start


async def test_an_offset_from_before_the_topic_was_recreated_hides_nothing(cluster, topic, lag):
    cluster.produce(topic, {0: 5, 1: 5})
    cluster.commit(topic, "billing", {0: 900, 1: 3})
    assert await lag() == 5 + 2


async def test_the_marker_of_a_real_producers_transaction_is_no_lag(cluster, topic, lag):
    with closing(Producer({"bootstrap.servers": cluster.servers, "transactional.id": topic})) as producer:
        producer.init_transactions(60)
        producer.begin_transaction()
        cluster.produce(topic, {0: 5}, producer=producer)
        producer.commit_transaction(60)
    assert await lag() == 6
    cluster.commit(topic, "billing", {0: 5})
    assert await lag() == 0


def batches(log):
    """A letter an offset: `m` a plain message, `a` and `b` two producers' messages, `A` and `B` their markers."""
    for offset, letter in enumerate(log):
        attributes, producer = (0, -1) if letter == "m" else (0x30 if letter.isupper() else 0x10, ord(letter.lower()))
        yield struct.pack(">qiibIhiqqqhii", offset, 49, 0, 2, 0, attributes, 0, 0, 0, producer, 0, 0, 1)


@pytest.mark.parametrize(
    ("log", "committed", "aborted", "waiting"),
    [
        pytest.param("aaA", 2, [], 0, id="a commit marker"),
        pytest.param("abAB", 2, [], 0, id="two producers' markers"),
        pytest.param("aAm", 1, [], 1, id="a message after a marker"),
        pytest.param("aAaA", 1, [], 2, id="a committed transaction"),
        pytest.param("maaaaaaA", 1, [("a", 1)], 0, id="an aborted transaction"),
        pytest.param("maAaA", 1, [("a", 1)], 2, id="the producer commits after an abort"),
        pytest.param("maAaA", 1, [("a", 3)], 4, id="the producer aborts after a commit"),
        pytest.param("mabAB", 1, [("a", 1)], 3, id="another producer commits beside an abort"),
    ],
)
async def test_offsets_that_hold_no_message_keep_no_pod(cluster, topic, front, lag, log, committed, aborted, waiting):
    cluster.produce(topic, {0: len(log)})
    cluster.commit(topic, "billing", {0: committed})
    aborted, records = [(ord(producer), first) for producer, first in aborted], b"".join([*batches(log)][committed:])
    front.edits[FetchRequest] = edit_rows(lambda row: (*row[:5], aborted, *row[6:-1], records))
    assert waiting <= await lag() <= len(log) - committed
    assert await lag() == waiting
    front.requests.clear()
    assert await lag() == waiting
    assert FetchRequest not in dict(front.requests)
    cluster.produce(topic, {0: 1})
    front.edits.clear()
    assert await lag() > waiting


async def test_no_message_is_fetched_while_a_backlog_grows(cluster, topic, front, lag):
    for waiting in (10, 20, 30):
        cluster.produce(topic, {0: 10})
        assert await lag() == waiting
    assert FetchRequest not in dict(front.requests)


async def test_a_user_that_may_not_read_messages_still_gets_the_lag(cluster, topic, front, lag):
    cluster.produce(topic, {0: 2})
    front.edits[FetchRequest] = edit_rows(lambda row: (row[0], 29, *row[2:-1], None))
    assert await lag() == 2


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        (MetadataRequest, lambda row: row[1] != 1 and row, "no leader for partition 1"),
        (MetadataRequest, lambda row: (5, 1, -1, *row[3:]) if row[1] == 1 else row, "no leader for partition 1"),
        (OffsetRequest, lambda row: row[0] != 1 and row, "no offset for partition 1"),
        (OffsetRequest, lambda row: (1, 6, -1, -1) if row[0] == 1 else row, "no offset for partition 1"),
        (OffsetFetchRequest, lambda row: row[0] != 1 and row, "no committed offset for partition 1"),
        (OffsetFetchRequest, lambda row: (row[0], -1, "", 30), "does not let the source's user describe this group"),
        (OffsetFetchRequest, lambda row: (row[0], -1, "", 16), "answered NOT_COORDINATOR"),
    ],
)
async def test_a_partial_answer_is_no_value(cluster, topic, front, lag, kind, change, cause):
    cluster.produce(topic, {1: 9})
    front.edits[kind] = edit_rows(change)
    with pytest.raises(SourceError, match=cause):
        await lag()
    front.edits.clear()
    assert await lag() == 9


async def test_a_misspelt_topic_is_named_and_not_created(cluster, lag):
    with pytest.raises(SourceError, match="has no such topic"):
        await lag(topic="misspelt")
    assert "misspelt" not in cluster.producer.list_topics(timeout=60).topics


async def test_connections_that_were_closed_or_hang_are_replaced(cluster, topic, front, lag):
    cluster.produce(topic, {0: 9})
    assert await lag() == 9
    for client in front.clients:
        client.close()
    assert await lag() == 9
    front.hangs, asked = True, len(front.requests)
    hanging = asyncio.create_task(lag())
    while len(front.requests) == asked:
        await asyncio.sleep(0.01)
    hanging.cancel()
    await asyncio.wait([hanging])
    front.hangs = False
    assert await lag() == 9


@pytest.mark.parametrize("mechanism", MECHANISMS)
async def test_sasl(cluster, topic, mechanism, caplog):
    caplog.set_level(logging.INFO)
    cluster.produce(topic, {0: 9})
    async with front_of(cluster, mechanism=mechanism) as front:
        source = Source(url=f"kafka://{front.servers}", secret=LOGIN, settings={"sasl": mechanism})
        assert (await read_once(source, topic)).value == 9
        for change, cause in [
            ({"secret": LOGIN | {"password": "wrong"}}, "refused the login"),
            ({"secret": {"username": USER}}, "needs both username and password"),
            ({"settings": {"sasl": MECHANISMS[MECHANISMS.index(mechanism) - 1]}}, "does not offer this SASL mechanism"),
            ({"settings": {}, "secret": {}}, "check whether it needs TLS, a client certificate or SASL"),
        ]:
            with pytest.raises(SourceError, match=cause):
                await read_once(replace(source, **change), topic)
    assert USER not in caplog.text


async def test_mutual_tls_with_sasl(cluster, topic, tmp_path):
    cluster.produce(topic, {0: 9})
    secret = certificates(tmp_path) | LOGIN
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "client.crt")
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    async with front_of(cluster, tls=tls, mechanism="PLAIN") as front:
        source = Source(url=f"kafka+ssl://{front.servers}", secret=secret)
        assert (await read_once(source, topic)).value == 9
        for change, cause in [
            ({"secret": LOGIN}, "has a certificate that is not trusted"),
            ({"secret": LOGIN | {"ca.crt": secret["ca.crt"]}}, "a client certificate"),
            ({"secret": secret | {"ca.crt": "text"}}, "give them as PEM"),
            ({"url": f"kafka://{front.servers}"}, "check whether it needs TLS"),
        ]:
            with pytest.raises(SourceError, match=cause):
                await read_once(replace(source, **change), topic)
