from dataclasses import replace

import pytest

from autoscaler.kube.sizing import Sizing
from autoscaler.policy.plugins.catalog import built_in_plugins, describe
from autoscaler.policy.settings.keys import KNATIVE, POLICY_KEY, PROFILE_KEY
from autoscaler.policy.settings.policy import Scrape
from autoscaler.policy.settings.profiles import built_in_profile, read_profiles
from autoscaler.policy.settings.resolve import Defaults, Subject, resolve
from podtide import recommender
from tests.plugins.rig import settings_of

CLEAN = """\
scrape: {port: 9000, path: /stats}
guards:
- {use: metric-above, metric: activity, threshold: 2, labels: {shard: "1"}}
scorers: [{use: least-busy, weight: 3}]
max-hold: 2h
"""


def read(text, last_good=None):
    return resolve(Subject({POLICY_KEY: text}), Defaults(), last_good)


def test_a_policy_changes_only_what_it_names():
    resolved = read(CLEAN)
    policy = resolved.policy
    assert not resolved.faults
    assert (policy.scraped, policy.max_hold_s, policy.scorers[0].weight) == (Scrape(9000, "/stats"), 7200, 3)
    assert policy.guards[0].options == {"metric": "activity", "threshold": 2, "labels": {"shard": "1"}}
    assert policy.recommenders == built_in_profile("default").recommenders


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeff# ours\r\n---\r\n" + CLEAN.replace("\n", "\r\n\r\n"), id="saved on Windows"),
        pytest.param(CLEAN.replace("max-hold", "maxHold").replace("use: metric-above", "Use: Metric_Above"), id="case"),
        pytest.param(CLEAN.replace(": ", ":\u00a0"), id="copied from a web page"),
        pytest.param(CLEAN.replace("9000", "'9000'").replace('"1"', "1"), id="other quoting"),
        pytest.param(CLEAN.replace("[{use: least-busy, weight: 3}]", "{use: least-busy, weight: 3.0}"), id="no list"),
    ],
)
def test_other_ways_to_type_it(text):
    assert read(text).policy == read(CLEAN).policy


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gaurds: []", "line 1: the policy has the unknown key 'gaurds'; did you mean 'guards'?"),
        ("\nscorers: [lowest-metrik]", "line 2: scorers[0] uses 'lowest-metrik', which is not installed; did you mean"),
        ("scorers: [metric-above]", "is a guard; move it to guards"),
        ("guards: [metric-above]", "lacks 'metric'; set it to text"),
        ("guards: [{use: metric-above, metric: a, treshold: 1}]", "did you mean 'threshold'?"),
        ("guards: [{use: metric-above, metric: a, threshold: nan}]", "threshold is 'nan'; set a number"),
        ("guards: [{use: 'os:system'}]", "not installed"),
        ("scrape: {path: '@elsewhere.example/'}", "starts with a slash"),
        ("scrape: {host: elsewhere.example}", "unknown key 'host'"),
        ("recommenders: [{use: gauge, metric: a, target: 0}]", "target is 0; set what one pod should carry"),
        ("recommenders: [{use: window, max-scale-up-rate: 1}]", "set a number above 1"),
        (
            "recommenders: [{use: schedule, start: '0 25 * * *', end: 20:00, pods: 1}]",
            "start is '0 25 * * *' (bad hour)",
        ),
        ("recommenders: [{use: schedule, start: 6:00, end: 20:00, pods: 1, timezone: Berlin}]", "set an IANA name"),
        ("guards: [{use: min-age, age: 5m, shadow: maybe}]", "set true or false"),
        ("max-hold: 60", "with its unit"),
        ("max-hold: 1h\nmax-hold: 2h", "line 2: has 'max-hold' twice"),
        ("guards: [", "not valid YAML"),
        ("a: &a [1]\nb: *a", "alias"),
        ("[" * 5000, "nested too deeply"),
        ("#" * 20000, "shorten it to 16384"),
        ("scorers: [" + "least-busy," * 17 + "]", "keep to 16"),
        ("just words", "write a map"),
    ],
)
def test_a_fault_is_named_and_the_wrong_part_keeps_its_last_good_form(text, message):
    good = read(CLEAN)
    (fault,) = read(text).faults
    assert message in str(fault)
    assert read(text).policy == built_in_profile("default")
    assert read(text, good).policy == replace(good.policy, max_hold_s=None)
    assert read(text, good).policy_unreadable


def test_an_operators_profile_is_a_base_and_survives_a_bad_edit():
    profiles, _ = read_profiles({"batch.yaml": CLEAN}, {}, built_in_plugins())
    profiles, faults = read_profiles({"batch.yaml": "oops", "kpa": ""}, profiles, built_in_plugins())
    assert [fault.key for fault in faults] == ["batch.yaml", "kpa"]
    resolved = resolve(Subject({PROFILE_KEY: "batch", POLICY_KEY: "max-hold: 1m"}), Defaults(profiles=profiles))
    assert (resolved.policy.max_hold_s, resolved.policy.guards) == (60, read(CLEAN).policy.guards)


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"metric": "vllm:queue_depth", "target": "5"}, None),
        ({"metric": "queue_depth"}, "this metric has no default target"),
        ({"metric": "concurency", "target": "100"}, "set 'concurrency'"),
        ({"metric": "queue depth", "target": "100"}, "the name of a Prometheus metric"),
    ],
)
def test_the_metric_annotation_may_name_a_scraped_metric(given, fault):
    resolved = resolve(Subject({KNATIVE + key: value for key, value in given.items()}), Defaults())
    assert [fault in str(each) for each in resolved.faults] == ([True] if fault else [])
    assert resolved.spec.total == 100
    assert resolved.policy.named_metrics == (set() if fault else {given["metric"]})


@pytest.mark.parametrize(
    "shadow",
    ["use: work, target: 10", "use: gauge, metric: a, target: 1", "use: cpu", "use: window", "use: undeclared"],
)
@pytest.mark.parametrize("rest", ["", "guards: [{use: metric-above, metric: b}]", "scrape: {}", "size: {budget: 5}"])
@pytest.mark.parametrize("acting", ["backlog", "undeclared"])
def test_a_shadow_entry_changes_nothing_that_is_acted_on(acting, rest, shadow):
    @recommender
    def undeclared(fleet): ...

    def acted_on(entries):
        catalog = {**built_in_plugins(), "undeclared": describe(undeclared, "own.py")}
        settings = settings_of(f"recommenders: [{entries}]\n{rest}", catalog)
        assert not settings.faults
        return settings.spec, settings.policy.size, settings.policy.acts_on_metrics, settings.policy.required_metrics

    assert acted_on(f"{acting}, {{{shadow}, shadow: true}}") == acted_on(acting)


@pytest.mark.parametrize(("shadow", "size", "burst_capacity"), [(False, Sizing(), -1), (True, None, 211)])
def test_only_an_acting_work_entry_makes_requests_give_their_size(shadow, size, burst_capacity):
    settings = read(f"recommenders: [window, {{use: work, target: 10, shadow: {shadow}}}]")
    assert (settings.policy.size, settings.spec.target_burst_capacity) == (size, burst_capacity)
