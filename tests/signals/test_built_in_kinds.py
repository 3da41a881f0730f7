"""What holds for every built-in kind of source: it costs nothing until it is read, and a user's own kind wins."""

import subprocess
import sys

import pytest

from autoscaler.policy.plugins.catalog import source_kinds
from autoscaler.policy.settings.signals import Signal, query_of
from autoscaler.policy.settings.sources import DEFAULT_INTERVAL_S, read_sources
from autoscaler.tools.replay.policies import load_catalog

CLIENTS = {"aiobotocore", "aiokafka", "aiormq", "asyncpg", "botocore", "nats", "nkeys", "redis"}
UNREAD = """
import sys
import autoscaler.controller.service, autoscaler.policy.plugins.worker
from autoscaler.policy.settings.sources import read_sources

entries = (
    "redis, url: 'redis://h'",
    "rabbitmq, url: 'http://h', settings: {amqp: 'amqp://h'}",
    "nats, url: 'nats://h'",
    "postgres, url: 'postgres://h/d', queries: {n: SELECT 1}",
    "kafka, url: 'kafka://h:9092'",
    "sqs, url: 'https://sqs.eu-west-1.amazonaws.com/123456789012'",
)
_, faults = read_sources({f"s{n}": f"{{kind: {each}, namespaces: [a]}}" for n, each in enumerate(entries)}, {}, {})
assert not faults, faults
print(*sys.modules)
"""


def test_a_controller_imports_no_client_until_it_reads_a_source():
    assert not CLIENTS & set(subprocess.check_output([sys.executable, "-c", UNREAD], text=True).split())


@pytest.mark.parametrize("name", [*source_kinds({}), "rabbit-mq", "NATS"])
def test_a_users_own_kind_wins_and_none_of_the_built_in_kinds_rules_apply(tmp_path, name):
    function = name.replace("-", "_")
    code = f"from podtide import *\n@source\ndef {function}(source, *, queue: str, query: str = ''): ...\n"
    (tmp_path / f"{function}.py").write_text(code)
    own = "url: 'own://u:p@h', settings: {a: b}, keys: {queue: ['$namespace.*'], query: '*'}, namespaces: ['*']"
    sources, faults = read_sources({"s": f"{{kind: {name}, {own}}}"}, {}, load_catalog(tmp_path))
    assert not faults
    entry, options, _ = query_of(Signal("s", written := {"queue": "shop.*", "query": "SELECT 1"}, 1), "shop", sources)
    assert (entry.kind.origin, entry.interval, options) == (f"{function}.py", DEFAULT_INTERVAL_S, written)
