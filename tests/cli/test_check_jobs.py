"""`check` and kubectl warn of a valid policy that does not keep a worker's jobs."""

import pytest

from autoscaler.policy.checks import applied
from autoscaler.policy.plugins.catalog import built_in_plugins
from autoscaler.policy.settings.resolve import Defaults
from autoscaler.policy.yaml_tree import Place
from autoscaler.tools.check.manifests import review
from tests.cli.test_check_drain import GUARD, service, warnings

DRAIN = "drain: {port: 8081}"


def following(reads):
    return f"signals: {{n: {{source: s, {reads}}}}}\nrecommenders: [{{use: signal, name: n, target: 5}}]\n"


LIST = following("list: celery")


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (DRAIN, "has drain and no guard"),
        (LIST + DRAIN, "has drain and no guard"),
        (LIST, "the signal 'n', which looks like a queue, with no guard"),
        (LIST + "guards: [{use: min-age, age: 1m}]", "with no guard"),
        (LIST + GUARD, "with no drain"),
        (following("query: sum(rabbitmq_queue_messages_ready)"), "with no guard"),
        (following("queue: emails"), "with no guard"),
        (following("query: waiting-jobs"), "with no guard"),
        (following("field: queues.0.ready"), "with no guard"),
        ("recommenders: [{use: gauge, metric: queue_length, across: max, target: 5}]", "the metric 'queue_length'"),
    ],
)
def test_the_warning_names_the_profile(policy, words):
    manifest = service({"autoscaling.knative.dev/class": "podtide", "podtide.dev/policy": policy})
    (offline,) = warnings(manifest)
    (alone,) = review({"policy.yaml": policy}, built_in_plugins()).warnings
    from_kubectl = applied.mistakes(Place.of(manifest), applied.ClusterSettings("shop", Defaults(), ""))[0]
    for warning in (offline, alone.problem, from_kubectl):
        assert words in warning
        assert "the profile 'worker'" in warning


@pytest.mark.parametrize(
    ("policy", "profile"),
    [
        (LIST, "worker"),
        (LIST, "${PROFILE}"),
        (f"{LIST}{GUARD}\n{DRAIN}", "default"),
        (f"{LIST}finishes-in-grace-period: true", "default"),
        (f"{DRAIN}\nfinishes-in-grace-period: true", "default"),
        (LIST.replace("target: 5", "target: 5, shadow: true"), "default"),
        (following("stream: jobs, group: billing"), "default"),
        (following("stream: JOBS, consumer: billing"), "default"),
        (following("query: 'sum(rate(http_requests_total[1m]))'"), "default"),
        ("recommenders: [{use: gauge, metric: queue_depth, target: 5}]", "default"),
    ],
)
def test_any_other_gets_none(policy, profile):
    assert warnings(service({"podtide.dev/policy": policy, "podtide.dev/profile": profile})) == []


def test_a_policy_that_empties_the_profiles_guards_gets_one():
    (warning,) = warnings(service({"podtide.dev/policy": "guards: []", "podtide.dev/profile": "worker"}))
    assert "has drain and no guard" in warning


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("metric: job_seconds_count", "looks like a counter"),
        ("metric: jobs_total", "looks like a counter"),
        ("metric: jobs, missing: 0", "a wrong name or label holds no pod"),
        ("metric: jobs, threshold: 1", "a single job"),
        ("metric: job_seconds_count, read: raw", None),
        ("metric: tokens_total, read: rate, threshold: 1", None),
        ("metric: jobs, missing: 1", None),
        ("metric: jobs_total, shadow: true", None),
    ],
)
def test_a_guard_that_may_miss_a_running_job(options, words):
    found = warnings(service({"podtide.dev/policy": f"guards: [{{use: metric-above, {options}}}]"}))
    assert [words in warning for warning in found] == ([True] if words else [])


@pytest.mark.parametrize(("of", "count"), [("rq_time", 1), ("rq_time, unit: seconds", 0), ("rq_ms", 0), ("reply", 0)])
def test_a_histogram_with_no_unit_is_asked_for_one(of, count):
    found = warnings(service({"podtide.dev/policy": f"recommenders: [{{use: latency, of: {of}, under: 1s}}]"}))
    assert ["its name has no unit; set 'unit'" in each for each in found] == [True] * count
