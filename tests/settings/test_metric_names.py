import json

import pytest

from autoscaler.policy.plugins.catalog import built_in_plugins
from tests.plugins.rig import faults_of

ENTRIES = {"guards": {"use": "metric-above"}, "recommenders": {"use": "gauge", "target": 1}}


def faults(kind, name):
    return faults_of(json.dumps({kind: [ENTRIES[kind] | {"metric": name}]}), built_in_plugins())


@pytest.mark.parametrize("kind", ENTRIES)
@pytest.mark.parametrize(
    "name",
    ["sum(jobs)", "rate(jobs_total[1m])", 'jobs{state="open"}', "jobs[5m]", "jobs / slots", "jobs > 0", "a or b"],
)
def test_promql_is_refused(kind, name):
    (fault,) = faults(kind, name)
    assert "looks like PromQL" in fault


@pytest.mark.parametrize("name", ["jobs.active", "vllm:num_requests_running", "queue-depth", "disk/reads", "größe"])
def test_a_name_in_any_alphabet_is_taken(name):
    assert faults("guards", name) == []
