"""Which container and port are the app's, and what a pod requests."""

import pytest

from autoscaler.kube.containers import DEFAULT_CONTAINER_KEY, MOST_PORTS
from autoscaler.kube.podautoscalers import parse_hosts, parse_port
from autoscaler.kube.pods import parse_pod


def container(name, *unnamed, **named):
    ports = [{"containerPort": number} for number in unnamed]
    ports += [{"name": key.replace("_", "-"), "containerPort": number} for key, number in named.items()]
    return {"name": name, "ports": ports}


def native(sidecar):
    return {**sidecar, "restartPolicy": "Always"}


def requesting(name, **requests):
    return {"name": name, "resources": {"requests": requests}}


def record(*containers, annotations=None, **spec):
    metadata = {
        "name": "pod",
        "namespace": "ns",
        "uid": "1",
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "annotations": annotations or {},
        "ownerReferences": [{"kind": "ReplicaSet", "name": "app-1", "controller": True}],
    }
    return parse_pod({"metadata": metadata, "spec": {"containers": list(containers), **spec}})


DNS = {"name": "a", "ports": [{"containerPort": 53, "protocol": "UDP"}]}
LAYOUTS = {
    "position, when nothing else tells": ([container("a", 1), container("b", 2)], None, "a", 1),
    "no ports at all": ([container("a"), container("b")], None, "a", 8080),
    "the one with a port": ([container("a"), container("b", 2)], None, "b", 2),
    "a metrics port first": ([container("a", metrics=1), container("b", 2)], None, "b", 2),
    "a metrics port first, and an undeclared one": ([container("a", metrics=1), container("app")], None, "app", 8080),
    "a metrics port first in the app": ([container("a", http_metrics=1, admin=2, main=3)], None, "a", 3),
    "only a metrics port": ([container("a", metrics=1)], None, "a", 1),
    "a port named for HTTP": ([container("a", 1, http=2)], None, "a", 2),
    "a proxy in front of a port named for HTTP": ([container("nginx", 1), container("b", http=2)], None, "nginx", 1),
    "Knative's name for a protocol": ([container("a", 1), container("b", 3, http1=2)], None, "b", 2),
    "a database first": ([container("cache", redis=1), container("b", 2)], None, "b", 2),
    "only a likely sidecar has a port": ([container("nginx-sidecar", 1), container("b")], None, "b", 1),
    "only a known sidecar has a port": ([container("fluent-bit", 1), container("b")], None, "b", 8080),
    "kubectl's default after a likely sidecar": ([container("sidecar", 1), container("b")], "b", "b", 8080),
    "a mesh's proxy first": ([container("linkerd-proxy", 4143), container("b", 2)], None, "b", 2),
    "a mesh's proxy and no port": ([container("istio-proxy", http=15090), container("b")], None, "b", 8080),
    "an exporter first": ([container("redis-exporter", http=1), container("b", 2)], None, "b", 2),
    "kubectl's default": ([container("a", http=1), container("b", 2)], "b", "b", 2),
    "kubectl's default, with no port": ([container("a", metrics=1), container("b")], "b", "b", 8080),
    "kubectl's default takes no requests": ([container("a", metrics=1), container("b", 2)], "a", "b", 2),
    "kubectl's default does not exist": ([container("a", 1), container("b", 2)], "c", "a", 1),
    "Knative's port name": ([container("a", http=1), container("b", user_port=2)], "a", "b", 2),
    "ports past the limit": ([container("a", *range(1, MOST_PORTS + 1), http=99)], None, "a", 1),
    "a UDP port first": ([DNS, container("b", 2)], None, "b", 2),
    "authentication is not bypassed": ([container("oauth2-proxy", 1), container("b", http=2)], "b", "b", 1),
}


@pytest.mark.parametrize(("containers", "default", "app", "port"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_app_and_its_port(containers, default, app, port):
    pod = record(*containers, annotations={DEFAULT_CONTAINER_KEY: default} if default else {})
    assert (pod.memory.container, pod.serving_port(h2c=False)) == (app, port)


APP = container("app", http=1)


@pytest.mark.parametrize(
    ("containers", "more", "unknown"),
    [
        ([APP, container("oauth2-proxy", 2)], {}, True),
        ([container("oauth2-proxy", 2), APP], {}, True),
        ([container("app", user_port=1), container("gate", 2)], {}, True),
        ([APP, container("nginx-sidecar", 2)], {}, True),
        ([APP, container("oauth2-proxy")], {}, True),
        ([APP], {"initContainers": [native(container("gate", 2))]}, True),
        ([container("app")], {"initContainers": [native(container("gate", 2))]}, True),
        ([container("gate-sidecar", 2), container("b")], {"annotations": {DEFAULT_CONTAINER_KEY: "b"}}, True),
        ([container("app"), container("oauth2-proxy", 2)], {}, False),
        ([container("app"), container("nginx-sidecar", 2)], {}, False),
        ([container("app", 1, 2)], {"initContainers": [container("setup", 3)]}, False),
        ([APP, container("logs"), container("cache", redis=2), container("stats", metrics=3)], {}, False),
        ([container("istio-proxy", 2), container("redis-exporter", 3), container("daprd", 4), APP], {}, False),
        ([APP, container("oauth2-proxy", 2), container("queue-proxy", 8012)], {}, False),
    ],
)
def test_where_two_containers_could_serve_only_the_annotation_settles_it(containers, more, unknown):
    pod = record(*containers, **more)
    assert (pod.port_unknown, pod.with_port("absent").port_unknown) == (unknown, unknown)
    assert not pod.with_port(2).port_unknown


def test_each_protocol_gets_the_port_that_is_named_for_it():
    pod = record(container("a", grpc=1, http=2))
    assert (pod.serving_port(h2c=True), pod.serving_port(h2c=False)) == (1, 2)


@pytest.mark.parametrize(
    ("containers", "scraped"),
    [
        ([container("a", metrics=1, http=2)], 1),
        ([container("a", http=2, metrics=1)], 2),
        ([container("a", metrics=1), container("b", http=2)], 2),
        ([container("queue-exporter", metrics=1), container("worker")], 1),
        ([container("worker", health=1), container("logs")], 1),
        ([container("queue-exporter", metrics=1), container("worker", health=2)], 1),
        ([container("queue-exporter", 1), container("worker")], 1),
    ],
)
def test_the_port_that_is_scraped(containers, scraped):
    assert record(*containers).app_port == scraped


@pytest.mark.parametrize(("value", "port"), [("7", 7), ("other", 3), ("side", 4), ("http", 2), ("absent", 2)])
def test_the_annotation_overrides_for_requests_and_scrapes(value, port):
    pod = record(
        container("a-sidecar", http=1),
        container("app", http=2, other=3),
        initContainers=[container("setup", absent=9), native(container("b", side=4))],
    ).with_port(parse_port(value))
    assert (pod.serving_port(h2c=False), pod.serving_port(h2c=True), pod.app_port) == (port,) * 3


def test_the_annotation_does_not_bypass_a_queue_proxy():
    pod = record(container("app", user_port=1), container("queue-proxy", 8012)).with_port(7)
    assert (pod.serving_port(h2c=False), pod.app_port) == (8012, 7)


@pytest.mark.parametrize("text", ["", "0", "65536", "-1", "80.0", "HTTP", "a" * 16, "a--b", ":80", "\u0668\u0660"])
def test_a_bad_port_is_refused(text):
    with pytest.raises(ValueError, match="from 1 to 65535"):
        parse_port(text)


@pytest.mark.parametrize(
    "text",
    ["*", "*.com", "a.*.com", "*a.example.com", "*.*.a.com", "*.ns.svc", "*.svc.cluster.local", "*.cluster.local."],
)
def test_a_wildcard_that_is_malformed_or_too_wide_is_refused(text):
    with pytest.raises(ValueError, match="write a wildcard as"):
        parse_hosts(text)


def test_native_sidecars_count_towards_requests_and_other_init_containers_do_not():
    pod = record(
        requesting("app", cpu="1", memory="8"),
        requesting("queue-proxy", cpu="25m"),
        initContainers=[requesting("setup", cpu="9"), native(requesting("proxy", cpu="500m"))],
    )
    assert (pod.requests, dict(pod.missing_requests)) == ((1.5, 8), {"memory": "proxy"})


def test_a_request_for_the_whole_pod_wins():
    pod = record(
        requesting("app", cpu="1", memory="8"), requesting("b", memory="2"), resources={"requests": {"cpu": "3"}}
    )
    assert (pod.requests, pod.missing_requests) == ((3, 10), ())


@pytest.mark.parametrize(
    ("probe", "others", "hidden"),
    [
        ({}, {"initContainers": [native(container("istio-proxy"))]}, True),
        ({"tcpSocket": {}}, {"initContainers": [native(container("linkerd-proxy"))]}, True),
        ({}, {"annotations": {"ambient.istio.io/redirection": "enabled"}}, True),
        ({"httpGet": {}}, {"initContainers": [native(container("istio-proxy"))]}, False),
        ({}, {}, False),
    ],
)
def test_in_a_mesh_only_a_probe_that_asks_the_app_shows_that_it_listens(probe, others, hidden):
    assert record({"name": "app", "readinessProbe": probe}, **others).mesh_hides_app == hidden
