"""A source that is open to several namespaces keeps them from each other's data."""

import itertools
import random

import pytest

from autoscaler.policy.plugins.catalog import built_in_plugins
from autoscaler.policy.settings.key_owners import leaky_pattern
from autoscaler.policy.settings.namespaces import matches
from autoscaler.policy.settings.signals import NotAllowedError, Signal, query_of
from autoscaler.policy.settings.sources import read_sources
from autoscaler.tools.check.manifests import review
from autoscaler.tools.replay.policies import load_catalog

KINDS = {
    "redis": "kind: redis, url: 'redis://r'",
    "prometheus": "kind: prometheus, url: 'http://p'",
    "http": "kind: http, url: 'http://h'",
    "external-metrics": "kind: external-metrics",
    "rabbitmq": "kind: rabbitmq, url: 'http://r'",
    "nats": "kind: nats, url: 'nats://n'",
    "broker": "kind: broker",
}
PLUGIN = "from podtide import *\n@source\ndef broker(source, *, queue: str, virtual_host: str = '/'): ...\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("plugins")).joinpath("broker.py").write_text(PLUGIN)
    catalog = load_catalog(folder)
    return lambda kind, more, last_good=None: read_sources(
        {"s": f"{{{KINDS[kind]}, {more}}}"}, last_good or {}, catalog
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_closed_to_several_namespaces_until_the_operator_opens_it(read, kind):
    for namespaces in ("[shop, bank]", "['team-*']"):
        sources, (fault,) = read(kind, f"namespaces: {namespaces}")
        assert not sources
        assert "shared: true" in str(fault)
        advised = str(fault).partition("as in ")[2].partition("; or")[0]
        for opening in (advised, "shared: true"):
            assert not read(kind, f"namespaces: {namespaces}, {opening}")[1]
    assert not read(kind, "namespaces: [shop]")[1]


@pytest.mark.parametrize(
    ("kind", "keys", "own", "others"),
    [
        ("http", "['$namespace.*']", {"field": "shop.ready"}, {"field": "bank.ready"}),
        ("external-metrics", "['$namespace:*']", {"metric": "shop:lag", "labels": {"a": "b"}}, {"metric": "bank:lag"}),
        ("rabbitmq", "['$namespace.*']", {"queue": "shop.a", "vhost": "/"}, {"queue": "bank.a"}),
        ("rabbitmq", "['$namespace.*']", {"queue": "shop.a"}, {"queue": "shop.a", "vhost": "bank"}),
        ("rabbitmq", "{queue: '*', vhost: $namespace}", {"queue": "a", "vhost": "shop"}, {"queue": "a"}),
        ("nats", "['$namespace_*']", {"stream": "shop_a", "consumer": "a"}, {"stream": "bank_a", "consumer": "a"}),
        (
            "nats",
            "{stream: ALL, consumer: '$namespace_*'}",
            {"stream": "ALL", "consumer": "shop_a"},
            {"stream": "ALL", "consumer": "bank_a"},
        ),
        ("broker", "{queue: ['$namespace.*']}", {"queue": "shop.a"}, {"queue": "bank.a"}),
        ("broker", "{queue: ['*']}", {"queue": "a"}, {"queue": "a", "virtual-host": "bank"}),
        (
            "broker",
            "{queue: '*', virtual-host: $namespace}",
            {"queue": "a", "virtual-host": "shop"},
            {"queue": "a", "virtual-host": "bank"},
        ),
        ("broker", "{queue: '*', virtual-host: $namespace}", {"queue": "a", "virtual-host": "shop"}, {"queue": "a"}),
    ],
)
def test_keys_narrow_every_kind(read, kind, keys, own, others):
    sources, _ = read(kind, f"namespaces: ['*'], keys: {keys}")
    assert query_of(Signal("s", own, 1), "shop", sources)
    with pytest.raises(NotAllowedError, match="does not allow the key"):
        query_of(Signal("s", others, 1), "shop", sources)


@pytest.mark.parametrize(
    ("keys", "namespaces", "leaks"),
    [
        ("'$namespace-*'", "team, team-b", True),
        ("'$namespace-*'", "'*'", True),
        ("'$namespace*'", "'ml-*'", True),
        ("'*-$namespace'", "team, b-team", True),
        ("'*:$namespace:*'", "shop, bank", True),
        ("$namespace, $namespace-dead", "'*'", True),
        ("'$namespace:*', 'bull:$namespace:*'", "'*'", True),
        ("'$namespace-*'", "shop, bank", False),
        ("'$namespace:*', '$namespace_*', common", "'*'", False),
        ("'$namespace-jobs:*', $namespace-mail", "'*'", False),
        ("'$namespace:*', 'bull:$namespace:*'", "'team-*'", False),
    ],
)
def test_a_pattern_may_not_reach_another_namespaces_keys(read, keys, namespaces, leaks):
    _, faults = read("redis", more := f"namespaces: [{namespaces}], keys: [{keys}]")
    assert ["another namespace's keys" in str(fault) for fault in faults] == [True] * leaks
    assert not read("redis", f"{more}, shared: true")[1]


def test_patterns_that_pass_give_no_key_two_owners():
    chance, names = random.Random(1), ["a", "b", "aa", "ab", "a-a", "a-b", "b-a"]
    keys = ["".join(each) for length in range(1, 6) for each in itertools.product("ab-:", repeat=length)]

    def part():
        return "".join(chance.choices("ab-:*", k=chance.randrange(3)))

    passed = 0
    while passed < 40:
        patterns, namespaces = [f"{part()}$namespace{part()}" for _ in range(2)], chance.sample(names, 3)
        if not leaky_pattern(patterns, namespaces):
            passed += 1
            filled = [[each.replace("$namespace", name) for each in patterns] for name in namespaces]
            assert all(sum(matches(key, own) for own in filled) < 2 for key in keys), (patterns, namespaces)


@pytest.mark.parametrize(
    ("matcher", "leaks"),
    [
        ('=~"$namespace-.*"', True),
        ('=~ "other|$namespace.+"', True),
        ('=~".*$namespace"', True),
        ('=~"$namespace.jobs:.*"', True),
        ('=~"^$namespace:.*$"', False),
        (r'=~"$namespace\\\\..*"', False),
        ('="$namespace", job=~".*"', False),
    ],
)
def test_a_querys_regular_expression_may_not_either(read, matcher, leaks):
    _, faults = read("prometheus", f"namespaces: ['*'], queries: {{lag: 'sum(lag{{queue{matcher}}})'}}")
    assert ["another namespace's series" in str(fault) for fault in faults] == [True] * leaks


def test_a_wrong_edit_takes_a_namespace_away_and_adds_none(read):
    good, _ = read("redis", "namespaces: [shop, bank], shared: true")
    sources, faults = read("redis", "namespaces: [shop, web], shared: true, interval: 5", good)
    assert faults
    assert list(filter(sources["s"].is_open_to, ("shop", "bank", "web"))) == ["shop"]


def test_check_refuses_a_source_that_leaks():
    text = (
        "kind: ConfigMap\nmetadata: {name: podtide-sources}\ndata:\n  s: '{kind: external-metrics, namespaces: [a, b]}'"
    )
    (fault,) = review({"sources.yaml": text}, built_in_plugins()).faults
    assert "is open to several namespaces" in fault.problem
