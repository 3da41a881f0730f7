"""Stands in for Knative's sidecar: forwards :8012 to the app, answers probes, and serves its stat on :9090."""

import http.client
import os
import socket
import ssl
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

APP = ("127.0.0.1", 8080)
SAMPLES_A_SECOND = 50
PROBERS = ("kube-probe/", "Knative-Activator-Probe")


def encode(name, concurrency, proxied_concurrency, count, proxied_count):
    figures = zip((0x11, 0x19, 0x21, 0x29), (concurrency, proxied_concurrency, count, proxied_count), strict=True)
    return bytes([0x0A, len(name)]) + name + b"".join(struct.pack("<Bd", *figure) for figure in figures if figure[1])


class Meter:
    """The lists hold, for each request, whether it came through an activator."""

    def __init__(self):
        self.name = socket.gethostname().encode()
        self.in_flight, self.begun, self.stat = [], [], encode(self.name, 0, 0, 0, 0)

    def run(self):
        while True:
            samples = []
            for _ in range(SAMPLES_A_SECOND):
                time.sleep(1 / SAMPLES_A_SECOND)
                samples += self.in_flight
            begun, self.begun = self.begun, []
            means = (len(samples) / SAMPLES_A_SECOND, sum(samples) / SAMPLES_A_SECOND)
            self.stat = encode(self.name, *means, len(begun), sum(begun))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        if self.server.server_address[1] == 9090:
            self.reply(503 if "MESH" in os.environ else 200, meter.stat)
        elif self.headers["K-Network-Probe"] == "queue" and self.headers["User-Agent"].startswith(PROBERS):
            with socket.socket() as probe:
                self.reply(503 if probe.connect_ex(APP) else 200, b"queue")
        else:
            proxied = self.headers["K-Proxy-Request"] == "activator"
            meter.begun.append(proxied)
            meter.in_flight.append(proxied)
            app = http.client.HTTPConnection(*APP)
            try:
                app.request(self.command, self.path)
                answer = app.getresponse()
                self.reply(answer.status, answer.read())
            finally:
                app.close()
                meter.in_flight.remove(proxied)

    do_POST = do_GET

    def reply(self, status, body):
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):
        # The parent looks the host's name up, and the sandbox has no DNS.
        self.socket.bind(self.server_address)


if __name__ == "__main__":
    meter = Meter()
    for port in (8012, 9090):
        threading.Thread(target=Server(("", port), Handler).serve_forever, daemon=True).start()
    if pem := os.environ.get("TLS_PEM"):
        context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Server(("", 8112), Handler)
        os.write(file := os.memfd_create("pem"), pem.encode())
        context.load_cert_chain(f"/proc/self/fd/{file}")
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    meter.run()
