import pytest
from redis import Redis

from tests.sdk.harness import Pod
from tests.signals.servers import free_port, redis_server


@pytest.fixture
def pod():
    with Pod() as started:
        yield started


@pytest.fixture(scope="module")
def redis_port():
    with redis_server(port := free_port()):
        yield port


@pytest.fixture
def redis_url(redis_port):
    """An empty Redis."""
    with Redis(host="127.0.0.1", port=redis_port) as redis:
        redis.flushall()
    return f"redis://127.0.0.1:{redis_port}/0"
