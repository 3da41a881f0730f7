"""A job queue, or with QUEUE set to its address a worker on it. Like workload.py, it runs as a file with `python -S`.

/add?jobs=N, /take, /done   change the queue, and answer like /stats
/stats                      {"waiting": N, "done": N}
/metrics                    a worker's gauge `jobs`

SIGTERM ends the process at once, so a worker that is removed at the wrong moment loses its job.
"""

import json
import os
import signal
import threading
import time
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from urllib.parse import urlsplit

JOB_S = 1.0
POLL_S = 0.2
counts = {"waiting": 0, "done": 0}
working = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url, status = urlsplit(self.path), 200
        if url.path == "/add":
            counts["waiting"] += int(url.query.removeprefix("jobs="))
        elif url.path == "/take":
            status, counts["waiting"] = (200, counts["waiting"] - 1) if counts["waiting"] else (404, 0)
        elif url.path == "/done":
            counts["done"] += 1
        self.send_response(status)
        self.end_headers()
        self.wfile.write((f"jobs {working.is_set():d}" if url.path == "/metrics" else json.dumps(counts)).encode())

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass


def succeeds(path: str) -> bool:
    connection = HTTPConnection(os.environ["QUEUE"], timeout=5)
    connection.request("GET", path)
    with connection.getresponse() as reply:
        return reply.status == 200


def work() -> None:
    while True:
        with suppress(OSError):
            while succeeds("/take"):
                working.set()
                time.sleep(JOB_S)
                succeeds("/done")
        working.clear()
        time.sleep(POLL_S)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if "QUEUE" in os.environ:
        threading.Thread(target=work, daemon=True).start()
    # One request at a time, so the counts need no lock.
    TCPServer(("", 8080), Handler).serve_forever()
