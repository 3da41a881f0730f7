"""A server whose processes share one port. Prints the port, and runs until its standard input closes.

Its arguments are the number of processes, and `own` for a gauge in each or `shared` for one that they all report.
"""

import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing import Value

from prometheus_client import REGISTRY, CollectorRegistry, Gauge, generate_latest

processes, is_shared = int(sys.argv[1]), sys.argv[2] == "shared"
registry, shared_jobs = CollectorRegistry() if is_shared else REGISTRY, Value("i")
jobs = Gauge("jobs", "Jobs in hand.", registry=registry)
if is_shared:
    jobs.set_function(lambda: shared_jobs.value)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/job":
            shared_jobs.value += 1
            if not is_shared:
                jobs.inc()
        page = generate_latest(registry)
        self.send_response(200)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
for _ in range(processes - 1):
    if not os.fork():
        break
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
