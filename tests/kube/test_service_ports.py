"""Which Services can be taken over, and which of their ports then lead through the activators."""

import json

import pytest

from autoscaler.kube.service_ports import UnfitError, request_ports
from autoscaler.kube.taken_services import RECORD_KEY, Record, parse_user_service

NAMED = (("http", 8080), ("metrics", 9090))
HTTP = {"name": "http", "port": 80, "targetPort": "http"}
API = {"name": "api", "port": 81, "targetPort": 8081}
GRPC = {"name": "grpc", "port": 50051}


@pytest.mark.parametrize(
    ("ports", "chosen", "expected"),
    [
        pytest.param([{"port": 3000}], None, (("",), 3000), id="no name and no targetPort"),
        pytest.param([HTTP, {"name": "metrics", "port": 9090}], None, (("http",), "http"), id="a metrics port"),
        pytest.param([HTTP, API | {"targetPort": "metrics"}], None, (("http",), "http"), id="a metrics targetPort"),
        pytest.param([HTTP, API | {"protocol": "UDP"}], None, (("http",), "http"), id="UDP"),
        pytest.param(
            [HTTP, {"name": "https", "port": 443, "targetPort": 8080}],
            None,
            (("http", "https"), "http"),
            id="a load balancer ends TLS",
        ),
        pytest.param([HTTP, API], 8080, (("http",), 8080), id="chosen by number"),
        pytest.param([API | {"name": "https"}], 8081, (("https",), 8081), id="chosen despite its name"),
        pytest.param([API | {"name": "grpc-web"}], None, (("grpc-web",), 8081), id="gRPC-Web is HTTP/1"),
    ],
)
def test_request_ports(ports, chosen, expected):
    assert request_ports({"ports": ports}, chosen, NAMED, h2c=False) == expected


@pytest.mark.parametrize(
    ("spec", "chosen", "reason", "words"),
    [
        ({"ports": [HTTP, API]}, None, "SeveralPorts", "one of http, 8081"),
        ({}, 8081, "PortNotFound", "set podtide.dev/port to one of http"),
        ({"ports": [HTTP | {"targetPort": "htpp"}]}, None, "PortNotFound", "'htpp', which the pods lack"),
        ({"ports": [HTTP | {"protocol": "UDP"}]}, None, "UnsupportedService", "no TCP port"),
        ({"ports": [API | {"appProtocol": "https"}]}, None, "UnsupportedService", "TLS"),
        ({"ports": [API | {"name": "redis"}]}, None, "UnsupportedService", "named for something else"),
        ({"ports": [GRPC]}, None, "UnsupportedService", "set spec.protocolType to 'h2c'"),
        ({"type": "ExternalName", "ports": None}, None, "UnsupportedService", "ExternalName"),
        ({"clusterIP": "None"}, None, "UnsupportedService", "headless"),
        ({"ipFamilies": ["IPv4", "IPv6"]}, None, "UnsupportedService", "SingleStack"),
        ({"sessionAffinity": "ClientIP"}, None, "UnsupportedService", "set it to None"),
        ({"externalTrafficPolicy": "Local"}, None, "UnsupportedService", "externalTrafficPolicy: Local"),
        ({"internalTrafficPolicy": "Local"}, None, "UnsupportedService", "set it to Cluster"),
    ],
)
def test_refusals(spec, chosen, reason, words):
    with pytest.raises(UnfitError, match=words) as refusal:
        request_ports({"ports": [HTTP]} | spec, chosen, NAMED, h2c=False)
    assert refusal.value.reason == reason


def test_grpc_is_taken_for_a_podautoscaler_that_speaks_h2c():
    assert request_ports({"ports": [GRPC]}, None, (), h2c=True) == (("grpc",), 50051)


def test_version_1_of_the_record_opens():
    stored = {"version": 1, "selector": {"app": "shop"}, "deployment": "shop", "ports": ["http"], "removedAt": 5.5}
    metadata = {"name": "shop", "uid": "1", "resourceVersion": "1", "annotations": {RECORD_KEY: json.dumps(stored)}}
    expected = Record(version=1, selector={"app": "shop"}, deployment="shop", ports=("http",), removed_at=5.5)
    assert parse_user_service({"metadata": metadata, "spec": {}}).record == expected
