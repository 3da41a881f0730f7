"""librdkafka's mock cluster, and a front for it that adds the TLS, SASL and faults that the mock lacks."""

import asyncio
import base64
import hashlib
import hmac
import io
import struct
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial

from aiokafka.protocol.admin import ApiVersionRequest, SaslAuthenticateRequest, SaslHandShakeRequest
from aiokafka.protocol.api import RequestHeader_v1
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from confluent_kafka import Consumer, Producer, TopicPartition

USER, PASSWORD = "dummy-user", "dummy-password"
PARTITIONS = 4
# All that a reader of lag may send.
READS = (ApiVersionRequest, MetadataRequest, FindCoordinatorRequest, OffsetFetchRequest, OffsetRequest, FetchRequest)
_REQUESTS = {each.API_KEY: each for each in (*READS, SaslHandShakeRequest, SaslAuthenticateRequest)}
_SASL_VERSIONS = [(SaslHandShakeRequest.API_KEY, 1, 1), (SaslAuthenticateRequest.API_KEY, 0, 0)]


class MockCluster:
    """Three brokers on loopback. Producing to a topic creates it."""

    def __init__(self):
        self.producer = Producer({"test.mock.num.brokers": 3, "log_level": 0, "linger.ms": 0})
        self.ports = [each.port for each in self.producer.list_topics(timeout=60).brokers.values()]
        self.servers = ",".join(f"127.0.0.1:{port}" for port in self.ports)

    def produce(self, topic, counts, value=b"job", producer=None):
        """`counts` is by partition."""
        producer = producer or self.producer
        for partition, count in counts.items():
            for _ in range(count):
                producer.produce(topic, value, partition=partition)
        assert producer.flush(60) == 0

    def consumer(self, group):
        return closing(Consumer({"bootstrap.servers": self.servers, "group.id": group, "log_level": 0}))

    def commit(self, topic, group, offsets):
        with self.consumer(group) as consumer:
            consumer.commit(offsets=[TopicPartition(topic, *each) for each in offsets.items()], asynchronous=False)


class Front:
    def __init__(self, mechanism):
        # `edits` has, by class of request, a function that changes the reply.
        self.mechanism, self.edits, self.requests, self.clients, self.ports = mechanism, {}, [], [], {}
        self.hangs = False

    @property
    def servers(self):
        return ",".join(f"127.0.0.1:{port}" for port in self.ports.values())

    async def serve(self, port, reader, writer):
        self.clients.append(writer)
        replies, broker = await asyncio.open_connection("127.0.0.1", port)
        login = _Login(self.mechanism)
        with closing(writer), closing(broker), suppress(OSError, asyncio.IncompleteReadError):
            while True:
                body = io.BytesIO(frame := await _frame(reader))
                key, version, number, _ = RequestHeader_v1.SCHEMA.decode(body)
                kind = _REQUESTS[key]
                shape = next(each for each in kind._CLASSES if version == each.API_VERSION)
                self.requests.append((kind, request := shape.decode(body)))
                if self.hangs:
                    await reader.read()
                    return
                if kind not in READS:
                    reply = shape.RESPONSE_TYPE(*login.answer(request))
                elif login.is_done or kind is ApiVersionRequest:
                    broker.write(struct.pack(">i", len(frame)) + frame)
                    reply = shape.RESPONSE_TYPE.decode((await _frame(replies))[4:])
                    self._edit(kind, reply)
                else:
                    return
                data = reply.encode()
                writer.write(struct.pack(">ii", len(data) + 4, number) + data)

    def _edit(self, kind, reply):
        if kind is ApiVersionRequest:
            reply.api_versions += _SASL_VERSIONS
        elif kind is MetadataRequest:
            reply.brokers = [(node, host, self.ports[port], rack) for node, host, port, rack in reply.brokers]
        elif kind is FindCoordinatorRequest:
            reply.port = self.ports[reply.port]
        self.edits.get(kind, id)(reply)


@asynccontextmanager
async def front_of(cluster, *, tls=None, mechanism=None):
    front = Front(mechanism)
    async with AsyncExitStack() as stack:
        for port in cluster.ports:
            server = await asyncio.start_server(partial(front.serve, port), "127.0.0.1", 0, ssl=tls)
            stack.callback(server.close)
            front.ports[port] = server.sockets[0].getsockname()[1]
        yield front


async def _frame(reader):
    return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))


class _Login:
    """The server's side of RFC 4616 and RFC 5802."""

    def __init__(self, mechanism):
        self._mechanism, self._said, self.is_done = mechanism, "", mechanism is None

    def answer(self, request):
        if request.API_KEY == SaslHandShakeRequest.API_KEY:
            return 0 if request.mechanism == self._mechanism else 33, [self._mechanism or "GSSAPI"]
        text, reply = request.sasl_auth_bytes.decode(), ""
        if self._mechanism == "PLAIN":
            self.is_done = text.split("\0")[1:] == [USER, PASSWORD]
        elif not self._said:
            challenge = f"r={text.partition(',r=')[2]}server,s=c2FsdA==,i=4096"
            self._said = f"{text.removeprefix('n,,')},{challenge}"
            return 0, None, challenge.encode()
        else:
            digest, (final, _, proof) = f"sha{self._mechanism[-3:]}", text.partition(",p=")
            salted, said = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), b"salt", 4096), f"{self._said},{final}"
            client_key, server_key = (hmac.digest(salted, each, digest) for each in (b"Client Key", b"Server Key"))
            signature = hmac.digest(hashlib.new(digest, client_key).digest(), said.encode(), digest)
            self.is_done = base64.b64decode(proof) == bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
            reply = f"v={base64.b64encode(hmac.digest(server_key, said.encode(), digest)).decode()}"
        return (0, None, reply.encode()) if self.is_done else (58, f"{USER} is refused", b"")
