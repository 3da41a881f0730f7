"""Reading signals and sources, and what a namespace may do with them."""

import pytest
import yaml

from autoscaler.policy.plugins.catalog import built_in_plugins
from autoscaler.policy.plugins.loader import PluginLoader
from autoscaler.policy.settings.signals import NotAllowedError, query_of
from autoscaler.policy.settings.sources import read_sources
from autoscaler.tools.check.manifests import review
from autoscaler.tools.replay.policies import load_catalog
from tests.fuzz.mutations import ROUNDS, texts
from tests.plugins.rig import policy_of, settings_of

CATALOG = built_in_plugins()
SOURCES = {
    "jobs": "{kind: redis, url: 'redis://r:6379/0', namespaces: [shop, 'ml-*'], keys: ['$namespace:*', 'q[1]']}",
    "prom.yaml": "Kind: Prometheus\nURL: HTTP://p\nnamespaces: shop, web\n"
    "queries: {lag: 'sum(lag{ns=\"$namespace\"})'}",
    "private": "{kind: http, url: 'https://h/stats', secret: h, namespaces: [bank], interval: 30s}",
    "events": "{kind: kafka, url: 'kafka+ssl://a:9093,[::1]:9093', settings: {sasl: SCRAM-SHA-512}, "
    "namespaces: ['*'], keys: ['$namespace.*']}",
    "aws": "{kind: sqs, url: 'https://sqs.eu-west-1.amazonaws.com/1', namespaces: ['*'], keys: ['$namespace_*']}",
    "keda": "{kind: external-metrics, namespaces: ['*'], keys: [lag]}",
}


def query(signal, namespace="shop"):
    sources, faults = read_sources(SOURCES, {}, CATALOG)
    assert not faults
    return query_of(policy_of(f"signals: {{a: {signal}}}", CATALOG).signals["a"], namespace, sources)


@pytest.mark.parametrize(
    ("signal", "namespace", "options", "read_for"),
    [
        ("{source: jobs, list: 'shop:a'}", "shop", {"list": ["shop:a"]}, ""),
        ("{Source: jobs, LIST: ['ml-x:a', 'q[1]']}", "ml-x", {"list": ["ml-x:a", "q[1]"]}, ""),
        ("{source: prom, query: lag}", "web", {"query": 'sum(lag{ns="web"})'}, ""),
        ("{source: events, topic: shop.a, group: g}", "shop", {"topic": "shop.a", "group": "g"}, ""),
        ("{source: aws, queue: shop_a.fifo}", "shop", {"queue": "shop_a.fifo"}, ""),
        ("{source: keda, metric: lag}", "any", {"metric": "lag"}, "any"),
    ],
)
def test_what_is_read(signal, namespace, options, read_for):
    assert query(signal, namespace)[1:] == (options, read_for)


@pytest.mark.parametrize(
    ("signal", "refusal"),
    [
        ("{source: jobs, list: ['shop:a', 'bank:a']}", "does not allow the key 'bank:a'; use a key like 'shop:*'"),
        ("{source: jobs, stream: 'bank:a', group: g}", "does not allow the key"),
        ("{source: jobs, list: q1}", "does not allow the key"),
        ("{source: prom, query: 'sum(lag)'}", "offers only named queries"),
        ("{source: jobs, query: up}", "is of kind redis, and the signal has the unknown key 'query'"),
        ("{source: events, topic: bank.a, group: shop.a}", "does not allow the key 'bank.a'"),
        ("{source: aws, queue: bank_a}", "does not allow the key 'bank_a'"),
        ("{source: aws, queue: shop_/../../2/a}", "give the name alone"),
        ("{source: job, list: a}", "did you mean 'jobs'?"),
    ],
)
def test_what_is_refused(signal, refusal):
    with pytest.raises(NotAllowedError) as raised:
        query(signal)
    assert refusal in str(raised.value)


def test_a_source_of_another_namespace_reads_like_one_that_does_not_exist():
    messages = set()
    for name in ("private", "privat"):
        with pytest.raises(NotAllowedError) as raised:
            query(f"{{source: {name}, field: a}}")
        messages.add(str(raised.value))
    assert len(messages) == 1
    assert "private" not in messages.pop()


@pytest.mark.parametrize(
    ("policy", "fault"),
    [
        ("signals: {a: {source: s, lsit: q}}", "did you mean 'list'?"),
        ("signals: {a: {source: s, list: q, url: 'http://elsewhere'}}", "unknown key 'url'"),
        ("signals: {a: {source: s, stream: q}}", "set either list, or stream and group"),
        ("signals: {a: {source: s}}", "does not say what to read"),
        ("signals: {a: {source: s, topic: 'a,b', group: g}}", "name one topic"),
        ("signals: {a: {source: s, topic: a, group: g, offset-reset: newest}}", "latest"),
        ("signals: {a: {list: q}}", "lacks 'source'"),
        ("signals: {a: s}", "lacks 'source'"),
        ("signals: [a]", "write a map of names"),
        ("signals: {a: {source: s, list: q, missing: none}}", "missing is 'none'; set a number"),
        ("signals: {a: {source: s, metric: ../b}}", "no metric's name"),
        (
            "signals: {waiting: {source: s, list: q}}\nrecommenders: [{use: signal, name: wating, target: 1}]",
            "'waiting'?",
        ),
        ("recommenders: [{use: signal, name: a, target: 1}]", "add it under 'signals'"),
    ],
)
def test_faults_in_a_policy(policy, fault):
    (found,) = settings_of(policy, CATALOG).faults
    assert fault in str(found)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("redis://u:hunter22@r", "lacks 'kind'"),
        ("{kind: redis, url: 'redis://u:hunter22@r', namespaces: [a]}", "move the user and the password to a Secret"),
        ("{kind: redis, url: 'redis://r?password=hunter22', namespaces: [a]}", "to a Secret"),
        ("{kind: redis, url: 'redis://u:hunter22/x@r', namespaces: [a]}", "to a Secret"),
        ("{kind: redis, url: redis://u:a,hunter22@r, namespaces: [a]}", "put the url in quotes"),
        ("{kind: redis, url: 'redis://r', password: hunter22, namespaces: [a]}", "unknown key 'password'"),
        ("{kind: redis, url: 'redis://r', secret: {password: hunter22}, namespaces: [a]}", "secret cannot be used"),
        ("{kind: redis, url: 'r:6379', namespaces: [a]}", "set redis://HOST:PORT"),
        ("{kind: redis, url: 'redis://a,b', namespaces: [a]}", "put one host in the url, or add settings"),
        ("{kind: redis, url: 'redis://a:x,b', settings: {cluster: true}, namespaces: [a]}", "set redis://HOST:PORT"),
        ("{kind: redis, url: 'redis://a,b/1', settings: {cluster: true}, namespaces: [a]}", "Cluster has only 0"),
        ("{kind: redis, url: 'redis://a', settings: {sentinal: hunter22}, namespaces: [a]}", "sentinel: MASTER_NAME"),
        ("{kind: redis, url: 'redis://a', settings: {sentinel: m, cluster: true}, namespaces: [a]}", "set either"),
        ("{kind: redis, url: 'redis://r'}", "lacks 'namespaces'"),
        ("{kind: kafka, url: 'kafka://u:hunter22@k:9092', namespaces: [a]}", "to a Secret"),
        ("{kind: kafka, url: 'k:9092', namespaces: [a]}", "set url to kafka://HOST:PORT"),
        ("{kind: kafka, url: 'kafka://k:9092,l', namespaces: [a]}", "set url to kafka://HOST:PORT"),
        ("{kind: kafka, url: 'kafka://k:1', settings: {password: hunter22}, namespaces: [a]}", "give only sasl"),
        ("{kind: kafka, url: 'kafka://k:1', settings: {sasl: GSSAPI}, namespaces: [a]}", "SCRAM-SHA-512"),
        ("{kind: sqs, namespaces: [a]}", "a queue's URL without its name"),
        ("{kind: sqs, url: 'https://sqs.eu-west-1.amazonaws.com/1/jobs', namespaces: [a]}", "without its name"),
        ("{kind: sqs, url: 'http://elasticmq:9324/1', namespaces: [a]}", "names no region"),
        ("{kind: reddis, url: 'redis://r', namespaces: [a]}", "did you mean 'redis'?"),
        ("{kind: prometheus, url: 'http://h', keys: [a], namespaces: [a]}", "unknown key 'keys'"),
        ("{kind: redis, url: 'redis://r', keys: , namespaces: [a]}", "keys is empty"),
        ("{kind: rabbitmq, url: 'amqp://r:5672', namespaces: [a]}", "set http://HOST:PORT"),
        ("{kind: rabbitmq, url: 'http://r', settings: {amqp: 'amqp://u:hunter22@r'}, namespaces: [a]}", "no user"),
        ("{kind: rabbitmq, url: 'http://r', settings: {vhost: shop}, namespaces: [a]}", "give only amqp"),
        ("{kind: nats, url: 'nats://hunter22@n', namespaces: [a]}", "to a Secret"),
        ("{kind: nats, url: 'nats://n/JOBS', namespaces: [a]}", "nothing after the port"),
        ("{kind: postgres, url: 'postgres://p/db', namespaces: [a]}", "lacks 'queries'"),
        ("{kind: postgres, url: 'postgres://p', queries: {n: SELECT 1}, namespaces: [a]}", "put /DATABASE"),
        ("{kind: postgres, url: 'postgres://p/d?sslmode=on', queries: {n: SELECT 1}, namespaces: [a]}", "verify-full"),
        ("{kind: postgres, url: 'postgres://p/d', queries: {n: SELECT '$namespace'}, namespaces: [a]}", "the quotes"),
        ("{kind: postgres, url: 'postgres://p/d', queries: {n: SELECT $1}, namespaces: [a]}", "no parameter but"),
        ("{kind: postgres, url: 'postgres://p/d', queries: {n: COMMIT; SELECT 1}, namespaces: [a]}", "one SELECT"),
        ("{kind: http, url: 'http://h', interval: 5, namespaces: [a]}", "with its unit"),
    ],
)
def test_a_bad_source_keeps_its_last_good_form_and_shows_no_password(text, fault):
    good, _ = read_sources(SOURCES, {}, CATALOG)
    sources, (found,) = read_sources(SOURCES | {"jobs": text}, good, CATALOG)
    assert sources == good
    assert fault in str(found)
    assert "hunter" not in str(found)


def test_any_text_gives_a_source_or_a_fault():
    for text in texts(list(SOURCES.values()), ROUNDS):
        sources, faults = read_sources({"a": text}, {}, CATALOG)
        assert bool(sources) != bool(faults), text
    for text in texts(
        ["signals: {a: {source: s, list: [a, b], missing: 0}, b: {source: t, metric: m, labels: {a: b}}}"]
    ):
        settings = settings_of(text, CATALOG)
        assert settings.faults or not settings.policy_unreadable, text


@pytest.mark.parametrize("is_annotation", [True, False])
def test_check_compares_a_policy_with_the_sources_beside_it(is_annotation):
    config = {"kind": "ConfigMap", "metadata": {"name": "podtide-sources"}, "data": SOURCES | {"bad": "kind: http"}}
    policy = "signals:\n  a: {source: job, list: a}\n  b: {source: jobs, list: 'x:a'}\n  c: {source: prom, list: a}"
    texts = {
        "sources.yaml": yaml.dump(config),
        "app.yaml": yaml.dump({"podtide.dev/policy": policy}) if is_annotation else policy,
    }
    faults, warnings = review(texts, CATALOG, texts)
    assert {each.file for each in faults} == {"sources.yaml"}
    assert sorted(each.problem.partition("signals.")[2][0] for each in warnings) == ["a", "c"]


async def test_an_operators_older_plugins_keep_the_names_signal_and_redis(tmp_path):
    code = "from podtide import *\n" + "".join(
        f"@recommender\ndef {name}(fleet): ...\n" for name in ("signal", "redis")
    )
    (tmp_path / "old.py").write_text(code)
    async with PluginLoader(tmp_path) as loader:
        assert not loader.faults
        for catalog in (loader.catalog, load_catalog(tmp_path)):
            policy = policy_of("recommenders: [signal, redis]\nsignals: {a: {source: s, list: q}}", catalog)
            assert [entry.plugin.origin for entry in policy.recommenders] == ["old.py"] * 2
