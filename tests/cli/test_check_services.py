"""`podtide check` on a PodAutoscaler that takes over a Service."""

import pytest
import yaml

from autoscaler.kube.podautoscalers import SERVICE_KEY
from autoscaler.kube.taken_services import RECORD_KEY, TAKEN_BY_LABEL
from autoscaler.policy.plugins.catalog import built_in_plugins
from autoscaler.sandbox.demo.manifests import service_for, workload
from autoscaler.tools.check.manifests import review


def findings(*manifests):
    report = review({"f": yaml.dump_all(manifests)}, built_in_plugins())
    return [str(each) for each in report.faults], [str(each) for each in report.warnings]


def test_a_service_that_fits_passes_and_its_target_port_settles_which_container_serves():
    deployment, autoscaler = workload("shop", annotations={SERVICE_KEY: "shop"})
    deployment["spec"]["template"]["spec"]["containers"].append({"name": "nginx"})
    exported = service_for("shop")
    exported["metadata"] |= {"labels": {TAKEN_BY_LABEL: "shop"}, "annotations": {RECORD_KEY: "{}"}}
    assert findings(deployment, autoscaler, exported) == ([], [])


@pytest.mark.parametrize(
    ("annotations", "spec", "words"),
    [
        ({}, {}, "to take that Service over, set podtide.dev/service to 'shop'"),
        ({SERVICE_KEY: "shop"}, {"clusterIP": "None"}, "is 'shop', but that Service is headless"),
        ({SERVICE_KEY: "shop"}, {"selector": {"app": "db"}}, "selects app=db"),
        ({SERVICE_KEY: "shop"}, {"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81}]}, "one of 80, 81"),
    ],
)
def test_a_service_that_would_be_refused_gets_a_warning(annotations, spec, words):
    service = service_for("shop")
    service["spec"] |= spec
    faults, (warning,) = findings(*workload("shop", annotations=annotations), service)
    assert (faults, words in warning) == ([], True)


def test_a_bad_name_and_a_knative_service_are_errors():
    (fault,), _ = findings(*workload("shop", annotations={SERVICE_KEY: "shop.default:80"}))
    assert "with no domain or port" in fault
    template = {"metadata": {"annotations": {SERVICE_KEY: "shop"}}}
    (fault,), _ = findings({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "spec": {"template": template}})
    assert "Knative routes to its revisions itself" in fault
