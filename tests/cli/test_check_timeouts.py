import pytest
import yaml

from autoscaler.policy.plugins.catalog import built_in_plugins
from autoscaler.tools.check.manifests import review
from tests.cli.run import ROOT

START = "responseStartTimeoutSeconds"


def service(name="chat", chosen="podtide", **spec):
    annotations = {"autoscaling.knative.dev/class": chosen} if chosen else {}
    template = {"metadata": {"annotations": annotations}, "spec": spec}
    kind = {"apiVersion": "serving.knative.dev/v1", "kind": "Service"}
    return {**kind, "metadata": {"name": name}, "spec": {"template": template}}


def defaults(**seconds):
    data = {f"revision-{name.replace('_', '-')}-seconds": str(value) for name, value in seconds.items()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "config-defaults"}, "data": data}


RAISED = service(timeoutSeconds=600)
OPERATOR = {"kind": "KnativeServing", "spec": {"config": {"defaults": defaults(timeout=400)["data"]}}}


@pytest.mark.parametrize(
    ("manifests", "cut_at"),
    [
        pytest.param([RAISED], 300, id="only the total is raised"),
        pytest.param([service(timeoutSeconds=300)], None, id="the default"),
        pytest.param([service(timeoutSeconds="${TIMEOUT}")], None, id="a placeholder"),
        pytest.param([service(timeoutSeconds=600, **{START: 60})], None, id="an early start is chosen"),
        pytest.param([service(timeoutSeconds=600, **{START: 0})], None, id="no limit on the start"),
        pytest.param([service(chosen="", timeoutSeconds=600)], None, id="not podtide's, as on Cloud Run"),
        pytest.param([service(), service(chosen="", timeoutSeconds=600)], 300, id="a patch raises it"),
        pytest.param([RAISED, service(chosen="", **{START: 600})], None, id="a patch mends it"),
        pytest.param([RAISED, service("other", **{START: 600})], 300, id="another Service is no patch"),
        pytest.param([RAISED, defaults(timeout=600)], None, id="the cluster's default is raised"),
        pytest.param([RAISED, defaults(response_start_timeout=0)], None, id="the cluster has no default"),
        pytest.param([RAISED, defaults(timeout=600, response_start_timeout=30)], 30, id="the cluster's is shorter"),
        pytest.param([RAISED, OPERATOR], 400, id="the operator sets the default"),
    ],
)
def test_a_time_out_that_knative_cuts_short_gets_a_warning(manifests, cut_at):
    faults, warnings = review({"all.yaml": yaml.dump_all(manifests)}, built_in_plugins())
    assert (faults, len(warnings)) == ([], 1 if cut_at else 0)
    for warning in warnings:
        assert f"defaults {START} to {cut_at}," in warning.problem
        assert warning.problem.endswith(f"add {START}: 600")


def test_the_llm_example_waits_for_its_whole_time_out():
    text = (ROOT / "examples/llm/service.yaml").read_text()
    spec = yaml.safe_load(text)["spec"]["template"]["spec"]
    assert spec[START] == spec["timeoutSeconds"] > 300
    assert review({"service.yaml": text}, built_in_plugins()) == ([], [])
