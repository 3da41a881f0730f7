"""Each kind of queue: how to fill it, and how podtide and KEDA are told to read it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import amqp
import asyncpg
import nats
from redis.asyncio import Redis

from autoscaler.kube.resources import Json
from tests.signals.nats_server import Nats
from tests.signals.postgres_server import Postgres
from tests.signals.rabbitmq_server import RabbitMQ, declare, publish
from tests.signals.servers import free_port, redis_server

GROUP = "workers"


class Addresses(NamedTuple):
    """URLs that work from here and from the cluster. Only those of RabbitMQ and PostgreSQL have a login."""

    redis: str
    amqp: str
    management: str
    nats: str
    monitoring: str
    postgres: str


def start_brokers(stack: ExitStack, folder: Path) -> Addresses:
    for name in ("rabbitmq", "postgres"):
        (folder / name).mkdir()
    stack.enter_context(redis_server(redis_port := free_port()))
    monitoring = f"127.0.0.1:{free_port()}"
    jetstream = stack.enter_context(Nats(folder, http=monitoring).running())
    postgres = stack.enter_context(Postgres(folder / "postgres").running())
    rabbitmq = stack.enter_context(RabbitMQ(folder / "rabbitmq").running())

    def with_login(url: str, server: Postgres | RabbitMQ) -> str:
        return url.replace("//", f"//{server.username}:{quote(server.password, safe='')}@")

    return Addresses(
        redis=f"redis://127.0.0.1:{redis_port}",
        amqp=with_login(rabbitmq.amqp_url, rabbitmq),
        management=with_login(rabbitmq.url, rabbitmq),
        nats=jetstream.url,
        monitoring=f"http://{monitoring}",
        postgres=with_login(postgres.url, postgres),
    )


def split_login(url: str) -> tuple[str, dict[str, str]]:
    parts = urlsplit(url)
    login = {"username": unquote(parts.username), "password": unquote(parts.password or "")} if parts.username else {}
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), login


class Broker(ABC):
    """A queue's name has only letters and digits. KEDA finds `keda_address` in the Deployment's variable BROKER."""

    kind: str
    url: str
    keda_address: str

    def source(self, queues: list[str]) -> Json:
        return {"kind": self.kind, "url": split_login(self.url)[0]}

    @abstractmethod
    def signal(self, queue: str) -> Json: ...

    @abstractmethod
    def trigger(self, queue: str) -> tuple[str, dict[str, str]]: ...

    @abstractmethod
    async def create(self, queue: str) -> None: ...

    @abstractmethod
    async def send(self, queue: str) -> None: ...

    @abstractmethod
    async def take(self, queue: str) -> None:
        """Start a job as a worker does, and leave it unfinished."""

    @abstractmethod
    async def delete(self, queue: str) -> None: ...


class RedisList(Broker):
    kind = "redis"

    def __init__(self, client: Redis, url: str) -> None:
        self.client, self.url, self.keda_address = client, url, urlsplit(url).netloc

    def signal(self, queue: str) -> Json:
        return {"list": queue}

    def trigger(self, queue: str) -> tuple[str, dict[str, str]]:
        return "redis", {"addressFromEnv": "BROKER", "listName": queue}

    async def create(self, queue: str) -> None:
        """A list exists from its first item."""

    async def send(self, queue: str) -> None:
        await self.client.rpush(queue, "job")

    async def take(self, queue: str) -> None:
        await self.client.lpop(queue)

    async def delete(self, queue: str) -> None:
        await self.client.delete(queue)


class RedisStream(RedisList):
    def __init__(self, client: Redis, url: str, count: str) -> None:
        super().__init__(client, url)
        self.count = count

    def signal(self, queue: str) -> Json:
        return {"stream": queue, "group": GROUP}

    def trigger(self, queue: str) -> tuple[str, dict[str, str]]:
        return "redis-streams", {"addressFromEnv": "BROKER", "stream": queue, "consumerGroup": GROUP, self.count: "5"}

    async def create(self, queue: str) -> None:
        await self.client.xgroup_create(queue, GROUP, mkstream=True)

    async def send(self, queue: str) -> None:
        await self.client.xadd(queue, {"job": ""})

    async def take(self, queue: str) -> None:
        await self.client.xreadgroup(GROUP, "worker", {queue: ">"}, count=1)


class RabbitQueue(Broker):
    kind = "rabbitmq"

    def __init__(self, channel: amqp.Channel, at: Addresses, queue_type: str, *, over_amqp: bool) -> None:
        self.channel, self.url, self.queue_type = channel, at.management, queue_type
        self.keda_address = at.amqp if over_amqp else at.management
        self.settings = {"amqp": split_login(at.amqp)[0]} if over_amqp and queue_type == "quorum" else {}

    def source(self, queues: list[str]) -> Json:
        return super().source(queues) | {"settings": self.settings}

    def signal(self, queue: str) -> Json:
        return {"queue": queue}

    def trigger(self, queue: str) -> tuple[str, dict[str, str]]:
        return "rabbitmq", {"hostFromEnv": "BROKER", "queueName": queue, "mode": "QueueLength", "value": "5"}

    async def create(self, queue: str) -> None:
        declare(self.channel, queue, self.queue_type)

    async def send(self, queue: str) -> None:
        # The client blocks, so it asks for no confirmation, which would delay the timing of other queues.
        publish(self.channel, queue)

    async def take(self, queue: str) -> None:
        async with asyncio.timeout(30):
            while not self.channel.basic_get(queue):
                await asyncio.sleep(0.1)

    async def delete(self, queue: str) -> None:
        self.channel.queue_delete(queue)


class JetStream(Broker):
    kind = "nats"

    def __init__(self, client: nats.NATS, url: str, monitoring: str) -> None:
        self.streams = client.jetstream()
        self.url, self.keda_address = url, urlsplit(monitoring).netloc

    def signal(self, queue: str) -> Json:
        return {"stream": queue, "consumer": GROUP}

    def trigger(self, queue: str) -> tuple[str, dict[str, str]]:
        server = {"natsServerMonitoringEndpoint": self.keda_address, "account": "$G"}
        return "nats-jetstream", server | self.signal(queue)

    async def create(self, queue: str) -> None:
        await self.streams.add_stream(name=queue, subjects=[queue])
        await self.streams.add_consumer(queue, durable_name=GROUP, ack_wait=3600)

    async def send(self, queue: str) -> None:
        await self.streams.publish(queue, b"job")

    async def take(self, queue: str) -> None:
        await (await self.streams.pull_subscribe_bind(GROUP, queue)).fetch(1)

    async def delete(self, queue: str) -> None:
        await self.streams.delete_stream(queue)


class PostgresTable(Broker):
    kind = "postgres"
    QUERY = "SELECT count(*) FROM {} WHERE state IN ('waiting', 'running')"

    def __init__(self, pool: asyncpg.Pool, url: str) -> None:
        self.pool, self.url, self.keda_address = pool, url, url

    def source(self, queues: list[str]) -> Json:
        return super().source(queues) | {"queries": {queue: self.QUERY.format(queue) for queue in queues}}

    def signal(self, queue: str) -> Json:
        return {"query": queue}

    def trigger(self, queue: str) -> tuple[str, dict[str, str]]:
        return "postgresql", {"connectionFromEnv": "BROKER", "query": self.QUERY.format(queue), "targetQueryValue": "5"}

    async def create(self, queue: str) -> None:
        await self.pool.execute(f"CREATE TABLE {queue} (id serial, state text DEFAULT 'waiting')")

    async def send(self, queue: str) -> None:
        await self.pool.execute(f"INSERT INTO {queue} DEFAULT VALUES")

    async def take(self, queue: str) -> None:
        first = f"SELECT min(id) FROM {queue} WHERE state = 'waiting'"
        await self.pool.execute(f"UPDATE {queue} SET state = 'running' WHERE id = ({first})")

    async def delete(self, queue: str) -> None:
        await self.pool.execute(f"DROP TABLE {queue}")


class Row(NamedTuple):
    title: str
    broker: Broker
    # False for another trigger of KEDA's on a kind of queue that is timed already.
    is_timed: bool = True
    # False if a job leaves the broker as a worker takes it.
    keeps_taken_jobs: bool = True


@asynccontextmanager
async def open_rows(at: Addresses) -> AsyncIterator[list[Row]]:
    async with AsyncExitStack() as stack:
        redis = await stack.enter_async_context(Redis.from_url(at.redis))
        jetstream = await stack.enter_async_context(await nats.connect(at.nats))
        pool = await stack.enter_async_context(asyncpg.create_pool(at.postgres, min_size=2, max_size=2))
        url, login = split_login(at.amqp)
        link = stack.enter_context(closing(amqp.Connection(urlsplit(url).netloc, login["username"], login["password"])))
        link.connect()
        channel = link.channel()
        yield [
            Row("Redis list", RedisList(redis, at.redis), keeps_taken_jobs=False),
            Row("Redis stream, `lagCount`", RedisStream(redis, at.redis, "lagCount"), is_timed=False),
            Row(
                "Redis stream, `pendingEntriesCount`",
                RedisStream(redis, at.redis, "pendingEntriesCount"),
                is_timed=False,
            ),
            Row("RabbitMQ classic, AMQP", RabbitQueue(channel, at, "classic", over_amqp=True)),
            Row("RabbitMQ classic, HTTP", RabbitQueue(channel, at, "classic", over_amqp=False), is_timed=False),
            Row("RabbitMQ quorum, AMQP", RabbitQueue(channel, at, "quorum", over_amqp=True)),
            Row("RabbitMQ quorum, HTTP", RabbitQueue(channel, at, "quorum", over_amqp=False)),
            Row("NATS JetStream", JetStream(jetstream, at.nats, at.monitoring)),
            Row("PostgreSQL", PostgresTable(pool, at.postgres)),
        ]
