"""Which PodAutoscaler gets a name in podtide.dev/hosts, and what the others are told."""

import asyncio
import json
import random
from dataclasses import replace

import pytest

from autoscaler.kube.podautoscalers import CLASS_KEY, HOSTS_KEY
from autoscaler.kube.resources import Key
from autoscaler.wire import host_claims
from autoscaler.wire.host_claims import ACCEPTED_HOSTS_KEY, HostClaims
from tests.activator.rig import autoscaler
from tests.controller.rig import throughout, until

OLD, NEW, NEWEST = Key("a", "old"), Key("b", "new"), Key("c", "newest")
REFUSED = ("False", "ClaimRefused")


def hosts_in(record):
    return json.loads(record)["hosts"] if record else {}


def claiming(key, hosts, recorded=None):
    status = {"annotations": {ACCEPTED_HOSTS_KEY: json.dumps({"version": 1, "hosts": recorded})}} if recorded else {}
    return autoscaler(key, {HOSTS_KEY: hosts}, created_at=[OLD, NEW, NEWEST].index(key), status=status)


def claims_of(*autoscalers):
    claims = HostClaims()
    for each in autoscalers:
        claims.update(each.key, each)
    return claims


@pytest.mark.parametrize("order", [1, -1], ids=["oldest seen first", "oldest seen last"])
@pytest.mark.parametrize(
    ("older", "newer", "refused"),
    [
        ("shop.example", "shop.example", True),
        ("*.shop.example", "www.shop.example", True),
        ("*.shop.example", "a.b.shop.example", True),
        ("www.shop.example", "*.shop.example", True),
        ("*.shop.example", "*.shop.example", True),
        ("*.shop.example", "*.eu.shop.example", True),
        ("*.eu.shop.example", "*.shop.example", True),
        ("*.shop.example", "shop.example", False),
        ("shop.example", "*.shop.example", False),
        ("www.myshop.example", "*.shop.example", False),
        ("*.corp.internal", "new.b.svc.corp.internal", False),
        ("old.a.svc.corp.internal", "*.corp.internal", False),
    ],
)
def test_a_claim_that_overlaps_an_older_one_is_refused(order, older, newer, refused):
    claims = claims_of(*[claiming(OLD, older), claiming(NEW, newer)][::order])
    assert [hosts_in(claims.record(key, 7)) for key in (OLD, NEW)] == [{older: 7}, {} if refused else {newer: 7}]
    assert (len(list(claims.refusals(OLD))), len(list(claims.refusals(NEW)))) == (0, refused)


def test_a_refused_claim_stands_in_nobodys_way():
    claims = claims_of(claiming(OLD, "a.x.example"), claiming(NEW, "*.x.example"), claiming(NEWEST, "c.x.example"))
    assert [claims.owner_of(f"{name}.x.example") for name in "abc"] == [OLD, None, NEWEST]


def test_a_services_name_is_only_for_its_namespace():
    name = "new.b.svc.cluster.local"
    claims = claims_of(claiming(OLD, name))
    assert claims.owner_of(name) is None
    assert list(claims.refusals(OLD)) == [f"{name} is the name of a Service in another namespace"]
    claims.update(NEW, claiming(NEW, name))
    assert claims.owner_of(name) == NEW


def test_a_record_that_was_left_behind_wins_nothing_back():
    claims = claims_of(claiming(NEW, "x.example", {"x.example": 200}), claiming(OLD, "x.example", {"x.example": 100}))
    assert (claims.record(OLD, 300), claims.record(NEW, 300)) == (None, '{"version":1,"hosts":{"x.example":200}}')


def test_a_bad_annotation_keeps_the_recorded_claims():
    assert claims_of(claiming(OLD, "http://x.example", {"x.example": 1})).owner_of("x.example") == OLD


def test_the_outcome_does_not_depend_on_the_changes_that_led_there():
    rng, claims, current = random.Random(1), HostClaims(), {}
    names = [f"{first}{rest}x.example" for first in ("", "a.", "b.", "*.") for rest in ("", "a.", "b.a.")]
    for _ in range(1000):
        key, hosts = rng.choice([OLD, NEW, NEWEST]), rng.sample(names, rng.randrange(4))
        current[key] = claiming(key, ",".join(hosts), {each: rng.randrange(3) for each in hosts[:1]})
        if rng.random() < 0.1:
            current[key] = replace(current[key], annotations={**current[key].annotations, CLASS_KEY: "another"})
        before = {each: claims.record(each, 9) for each in current}
        told = claims.update(key, current[key])
        afresh = claims_of(*rng.sample(list(current.values()), len(current)))
        for each in current:
            assert claims.record(each, 9) == afresh.record(each, 9)
            assert each in told or claims.record(each, 9) == before[each]


def test_a_change_among_many_claims_decides_only_those_that_it_overlaps(monkeypatch):
    keys = [Key("ns", f"app{number}") for number in range(10_000)]
    claims = claims_of(*(autoscaler(key, {HOSTS_KEY: f"{key.name}.x.example"}) for key in keys))
    looked_at, namespace_in = [], host_claims._namespace_in
    monkeypatch.setattr(host_claims, "_namespace_in", lambda host: looked_at.append(host) or namespace_in(host))
    assert claims.update(NEW, claiming(NEW, "*.x.example")) == {NEW}
    assert (claims.record(NEW, 0), len(looked_at) < 10) == (None, True)


async def test_the_newer_podautoscaler_is_told_until_the_older_claim_goes(rig):
    older = rig.app("older", {HOSTS_KEY: "*.shop.example"})
    await asyncio.sleep(2)
    newer = rig.app("newer", {HOSTS_KEY: "www.shop.example, free.example"})
    await rig.start()
    await until(lambda: newer.state("HostsAccepted") == REFUSED and older.note("accepted-hosts"))
    said = "www.shop.example overlaps an older claim (*.shop.example of PodAutoscaler older)"
    assert said in newer.condition("HostsAccepted")["message"]
    assert (list(hosts_in(newer.note("accepted-hosts"))), older.condition("HostsAccepted")) == (["free.example"], {})
    older.annotate({HOSTS_KEY: None})
    await until(lambda: "www.shop.example" in newer.note("accepted-hosts") and not older.note("accepted-hosts"))
    assert not newer.condition("HostsAccepted")


async def test_an_older_podautoscaler_cannot_take_a_host_by_adding_it_later(rig):
    older = rig.app("older")
    await asyncio.sleep(2)
    newer = rig.app("newer", {HOSTS_KEY: "www.shop.example"})
    await rig.start()
    record = await until(lambda: newer.note("accepted-hosts"))
    older.annotate({HOSTS_KEY: "*.shop.example"})
    await until(lambda: older.state("HostsAccepted") == REFUSED)
    await throughout(lambda: newer.note("accepted-hosts") == record and not newer.condition("HostsAccepted"), 30)


def test_a_refusal_names_nothing_of_another_namespace():
    claims = claims_of(claiming(OLD, "secret.x.example"), claiming(NEW, "*.x.example"))
    assert list(claims.refusals(NEW)) == ["*.x.example overlaps an older claim (another namespace)"]


async def test_the_first_status_with_a_service_says_that_the_revision_has_its_own_port(rig):
    plain, knative = rig.app("plain"), rig.app("knative", knative=True)
    await rig.start()
    await until(lambda: plain.status.get("serviceName") and knative.status.get("serviceName"))
    port = plain.manifest("endpoints")["subsets"][0]["ports"][0]["port"]
    assert (plain.note("activator-port"), knative.note("activator-port")) == (str(port), "")
