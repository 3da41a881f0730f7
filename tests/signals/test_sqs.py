"""The kind `sqs`, against moto."""

import asyncio
import os
from contextlib import closing
from itertools import count

import botocore.session
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from autoscaler.policy.source_kinds.sqs import region, sqs
from decider.plugins.sources import close_clients, read
from podtide import Source, SourceError
from podtide.testing import read_signal
from tests.signals.servers import certificates, free_port
from tests.signals.sqs_server import ACCOUNT, moto_server

pytestmark = pytest.mark.xdist_group("sqs")

REGION = "eu-west-1"
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-id\n", "AWS_SECRET_ACCESS_KEY": "dummy-key\n"}
QUEUES = (f"queue-{number}" for number in count())
REQUESTS = []


@pytest.fixture(scope="module", autouse=True)
def _only_loopback():
    """No client finds the machine's own credentials, or any address but this one, where nothing listens."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        yield


@pytest.fixture(scope="module")
def aws():
    with moto_server("sqs", REQUESTS) as url:
        session = botocore.session.get_session()
        session.set_credentials("dummy", "dummy")
        with closing(session.create_client("sqs", REGION, endpoint_url=url)) as client:
            yield client


@pytest.fixture
def queue(aws):
    """It has three messages."""
    url = aws.create_queue(QueueName=(name := next(QUEUES)))["QueueUrl"]
    aws.send_message_batch(QueueUrl=url, Entries=[{"Id": each, "MessageBody": "job"} for each in "abc"])
    return name


def source_at(url, secret=KEYS):
    return Source(url=f"{url.rstrip('/')}/{ACCOUNT}", settings={"region": REGION}, secret=secret)


async def test_visible_and_in_flight_messages_count_and_delayed_ones_do_not(aws, queue):
    source, url = source_at(aws.meta.endpoint_url), aws.get_queue_url(QueueName=queue)["QueueUrl"]
    aws.send_message(QueueUrl=url, MessageBody="later", DelaySeconds=900)
    (taken,) = aws.receive_message(QueueUrl=url, VisibilityTimeout=900)["Messages"]
    REQUESTS.clear()
    assert await asyncio.gather(*(read(sqs, source, {"queue": queue}) for _ in range(2))) == [3, 3]
    # Each read is one billed request.
    assert [each["HTTP_X_AMZ_TARGET"] for each in REQUESTS] == ["AmazonSQS.GetQueueAttributes"] * 2
    assert "Credential=dummy-id/" in REQUESTS[0]["HTTP_AUTHORIZATION"]
    aws.delete_message(QueueUrl=url, ReceiptHandle=taken["ReceiptHandle"])
    assert await read(sqs, source, {"queue": queue}) == 2
    with pytest.raises(SourceError, match="has no such queue"):
        await read(sqs, source, {"queue": "misspelt.fifo"})
    await close_clients(source)


@pytest.mark.parametrize("queue", ["../210987654321/jobs", "http://127.0.0.1/1/jobs", "arn:aws:sqs:r:1:q", "a?b", ".."])
def test_a_queues_name_leads_to_no_other_address_or_account(aws, queue):
    REQUESTS.clear()
    with pytest.raises(SourceError, match="give the name alone"):
        read_signal(sqs, source_at(aws.meta.endpoint_url), queue=queue)
    assert not REQUESTS


async def test_the_pods_role_is_assumed_once_it_is_there(aws, queue, tmp_path, monkeypatch):
    source, logins = source_at(aws.meta.endpoint_url, {}), []
    with pytest.raises(SourceError, match="has no AWS credentials"):
        await read(sqs, source, {"queue": queue})
    (tmp_path / "token").write_text("dummy-token")
    with moto_server("sts", logins) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", url)
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        monkeypatch.setenv("AWS_ROLE_ARN", f"arn:aws:iam::{ACCOUNT}:role/podtide")
        assert [await read(sqs, source, {"queue": queue}) for _ in range(2)] == [3, 3]
    assert len(logins) == 1
    assert REQUESTS[-1]["HTTP_X_AMZ_SECURITY_TOKEN"]
    await close_clients(source)


async def test_credentials_come_from_a_pod_identity_agent(aws, queue, tmp_path, monkeypatch):
    async def agent(request):
        assert request.headers["Authorization"] == "dummy-token"
        keys = {"AccessKeyId": "dummy-agent", "SecretAccessKey": "dummy", "Token": "dummy"}
        return web.json_response(keys | {"Expiration": "2999-01-01T00:00:00Z"})

    (tmp_path / "token").write_text("dummy-token")
    source = source_at(aws.meta.endpoint_url, {})
    async with RawTestServer(agent, host="127.0.0.1") as server:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", str(server.make_url("/")))
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
        assert await read(sqs, source, {"queue": queue}) == 3
    assert "Credential=dummy-agent/" in REQUESTS[-1]["HTTP_AUTHORIZATION"]
    await close_clients(source)


def test_a_misspelt_secret_does_not_fall_back_on_the_pods_identity(aws, queue, monkeypatch):
    for name in KEYS:
        monkeypatch.setenv(name, "dummy")
    with pytest.raises(SourceError, match="needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"):
        read_signal(sqs, source_at(aws.meta.endpoint_url, {"accessKey": "dummy"}), queue=queue)


def test_tls(queue, tmp_path):
    authority = {"ca.crt": certificates(tmp_path)["ca.crt"]}
    with moto_server("sqs", [], (str(tmp_path / "server.crt"), str(tmp_path / "server.key"))) as url:
        assert read_signal(sqs, source_at(url, KEYS | authority), queue=queue) == 3
        with pytest.raises(SourceError, match="has a certificate that is not trusted"):
            read_signal(sqs, source_at(url), queue=queue)


async def test_failures_are_no_value_and_name_no_account():
    denied = {"__type": "com.amazon.coral.service#AccessDeniedException", "message": f"user {ACCOUNT} may not"}
    failures = [
        (web.json_response({"Attributes": {"ApproximateNumberOfMessages": "0"}}), "left out the count"),
        (web.json_response(denied, status=403), "allow sqs:GetQueueAttributes"),
        (web.Response(text="<html>"), "left out the count"),
        (web.Response(status=503), "answered 503"),
    ]
    replies = (reply for reply, _ in failures)

    async def answer(_):
        return next(replies)

    async with RawTestServer(answer, host="127.0.0.1") as server:
        source = source_at(str(server.make_url("")))
        for _, cause in failures:
            with pytest.raises(SourceError, match=cause) as raised:
                await read(sqs, source, {"queue": "jobs"})
            assert ACCOUNT not in str(raised.value)
    with pytest.raises(SourceError, match="took no connection"):
        await read(sqs, source, {"queue": "jobs"})
    await close_clients(source)


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("sqs.eu-west-1.amazonaws.com", "eu-west-1"),
        ("sqs-fips.us-gov-east-1.amazonaws.com", "us-gov-east-1"),
        ("vpce-1-a.sqs.cn-north-1.vpce.amazonaws.com.cn", "cn-north-1"),
    ],
)
def test_the_region_is_taken_from_the_url(host, name):
    assert region(f"https://{host}/{ACCOUNT}", {}) == name
