import socket
import sys
from http.client import HTTPConnection, IncompleteRead
from urllib.parse import urlsplit

import pytest

from autoscaler.sandbox.demo.manifests import workload

# Logs each path, and then does what it names.
SERVER = r"""
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        print("got", self.path)
        self.close_connection = True
        if self.path == "/host":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + self.headers["Host"].encode())
        elif self.path in ("/stream", "/cut"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")
            if self.path == "/stream" and not self.rfile.read():
                print("the client left")
        elif self.path == "/upgrade":
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())
        elif self.path == "/ready":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")

ThreadingHTTPServer(("", 8080), Handler).serve_forever()
"""


@pytest.fixture(scope="module")
def services(cluster):
    odd = workload("odd", "door", replicas=1)[0]
    odd["spec"]["template"]["spec"]["containers"][0]["command"] = [sys.executable, "-c", SERVER]
    cluster.kubectl("create", "namespace", "door")
    cluster.apply(odd, workload("twins", replicas=2)[0])
    for namespace, name in (("door", "odd"), ("default", "twins")):
        cluster.kubectl("rollout", "status", "-n", namespace, f"deployment/{name}", "--timeout=60s")
        cluster.kubectl("expose", "-n", namespace, f"deployment/{name}", "--port=80", "--target-port=8080")


@pytest.fixture
def door(cluster, services, eventually):
    connection = HTTPConnection(urlsplit(cluster.front_door).netloc, timeout=30)
    eventually(lambda: all(fetch(connection, host, "/ready")[0] == 200 for host in ("odd.door", "twins")))
    yield connection
    connection.close()


def fetch(door, host, path="/", body=None):
    door.request("GET" if body is None else "POST", path, body, {"Host": host})
    reply = door.getresponse()
    return reply.status, reply.read().decode().strip()


def odd_log(cluster):
    return cluster.logs("door", cluster.get("pods", "-n", "door")["items"][0]["metadata"]["name"])


def test_requests_on_one_connection_are_spread_over_the_endpoints(door):
    connected = door.sock
    replies = {fetch(door, "twins", body=body) for body in (None, b"x" * 2**20, iter([b"chunked", b"body"]), None)}

    assert [status for status, _ in replies] == [200, 200]
    assert door.sock is connected is not None


@pytest.mark.parametrize("host", ["odd.door", "odd.door.svc.cluster.local:80", "Odd.Door.example.com."])
def test_the_host_names_the_service_and_is_kept(door, host):
    assert fetch(door, host, "/host") == (200, host)


def test_no_endpoint_gives_503_and_names_the_service(door):
    status, text = fetch(door, "odd", body=b"x" * 2**20)

    assert status == 503
    assert "default/odd" in text


def test_a_dropped_request_is_a_502_and_is_not_sent_again(cluster, door):
    assert fetch(door, "odd.door", "/drop")[0] == 502
    assert odd_log(cluster).count("got /drop") == 1


def test_a_reply_that_is_cut_short_shows_as_such(door):
    with pytest.raises(IncompleteRead):
        fetch(door, "odd.door", "/cut")


def test_a_reply_streams_and_the_server_sees_the_client_leave(cluster, door, eventually):
    door.request("GET", "/stream", headers={"Host": "odd.door"})
    assert door.getresponse().read(5) == b"first"

    door.close()
    eventually(lambda: "the client left" in odd_log(cluster))


def test_an_upgraded_connection_carries_bytes_both_ways(door):
    door.sock.sendall(b"GET /upgrade HTTP/1.1\r\nHost: odd.door\r\nConnection: upgrade\r\nUpgrade: shout\r\n\r\n")
    with door.sock.makefile("rb") as replies:
        assert replies.readline().startswith(b"HTTP/1.1 101")
        door.sock.sendall(b"hello\n")
        assert replies.readline() + replies.readline() == b"\r\nHELLO\n"


def test_what_is_not_http_gives_400(door):
    with socket.create_connection((door.host, door.port), timeout=30) as client:
        client.sendall(b"hello\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 400")
