"""What `check` says of a policy's `standby`."""

import pytest

from autoscaler.policy.plugins.catalog import built_in_plugins
from autoscaler.tools.check.manifests import review
from tests.cli.test_check_drain import service, warnings

SIGNAL = "signals: {n: {source: s, query: up}}\nrecommenders: [{use: signal, name: n, target: 5}]\n"


def annotated(policy, **scales):
    bounds = {f"autoscaling.knative.dev/{name}-scale": str(pods) for name, pods in scales.items()}
    return service({"autoscaling.knative.dev/class": "podtide", "podtide.dev/policy": policy, **bounds})


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (annotated("standby: {}", min=2, max=2), "leave no room"),
        (annotated("standby: {sleep: {port: 8081}}"), "add standby.wake"),
        (annotated(SIGNAL + "standby: {}"), "fetching jobs"),
    ],
)
def test_a_standby_that_would_not_work_gets_a_warning(manifest, words):
    (warning,) = warnings(manifest)
    assert words in warning


def test_the_usual_forms_get_none():
    for policy in ("standby: {}", "Standby: {For: Always, CPU: 0.05, Wake: {port: 8081, method: get}}"):
        assert not warnings(annotated(policy, min=1, max=2))
        assert not review({"policy.yaml": policy}, built_in_plugins()).faults


@pytest.mark.parametrize(
    ("standby", "words"),
    [
        ("{for: ever}", "'always'"),
        ("{pods: -1}", "standby"),
        ("{cpu: 10 millicores}", "'500m'"),
        ("{cpu: 0}", "from '1m'"),
        ("{wake: {path: /up}}", "standby.wake lacks 'port'"),
        ("{wake: {port: 1, method: SEND}}", "POST"),
        ("{sleeep: {port: 1}}", "sleep"),
        ("true", "standby"),
    ],
)
def test_a_mistake_names_its_key_and_remedy(standby, words):
    (problem,) = review({"policy.yaml": f"standby: {standby}"}, built_in_plugins()).faults
    assert words in problem.problem
