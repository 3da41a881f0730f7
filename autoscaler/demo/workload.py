"""A small app to scale. It needs only the standard library, and runs as a file with `python -S` to start quickly.

/?ms=N           reply with the pod's name after N milliseconds
/?cpu=N          first use N milliseconds of CPU
/?background=S   keep working for S seconds after the reply; 0 ends the work
/?activity=X     set the base level of the `activity` gauge; background work adds 100 to it
/?unready=S      fail the readiness probe for S seconds
/?burn=S         keep a core busy for S seconds after the reply; 0 ends that
/?mib=N          keep N mebibytes in use
/metrics         the gauge, as Prometheus text
/ready           for a probe
/sleep, /wake    between these calls, a request for work gets a 503

PORT (8080) is where it listens, after START_DELAY_S (0). SIGTERM ends it at once, with no draining, so that a pod
removed at the wrong moment shows as a failed request.
"""

import os
import signal
import socket
import socketserver
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

BACKGROUND_ACTIVITY = 100
MOST_MIB = 512
LARGEST_OPTION = 10**7


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024
    base_activity = 0.0
    working_until = 0.0
    unready_until = 0.0
    burning_until = 0.0
    ballast = b""
    is_asleep = False

    def burn(self) -> None:
        while time.monotonic() < self.burning_until:
            pass


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def handle_expect_100(self) -> bool:
        super().handle_expect_100()
        self.wfile.flush()
        return True

    def do_GET(self) -> None:
        self._skip_body()
        url = urlsplit(self.path)
        if url.path == "/metrics":
            working = time.monotonic() < self.server.working_until
            level = self.server.base_activity + BACKGROUND_ACTIVITY * working
            self._reply(200, f"# TYPE activity gauge\nactivity {level}")
        elif url.path == "/ready":
            self._reply(*((503, "busy") if time.monotonic() < self.server.unready_until else (200, "ready")))
        elif url.path in ("/sleep", "/wake"):
            self.server.is_asleep = url.path == "/sleep"
            self._reply(200, "ok")
        elif self.server.is_asleep:
            self._reply(503, "asleep")
        else:
            self._work(dict(parse_qsl(url.query)))

    do_POST = do_PUT = do_HEAD = do_GET

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass

    def _work(self, query: dict[str, str]) -> None:
        options = {}
        for name in query.keys() & {"ms", "cpu", "background", "activity", "unready", "burn", "mib"}:
            with suppress(ValueError):
                options[name] = float(query[name])
            if not 0 <= options.get(name, -1) <= LARGEST_OPTION:
                self._reply(400, f"{name} is {query[name]!r}; give a number from 0 to {LARGEST_OPTION}")
                return
        self.server.base_activity = options.get("activity", self.server.base_activity)
        done_at = time.thread_time() + options.get("cpu", 0) / 1000
        while time.thread_time() < done_at:
            pass
        time.sleep(options.get("ms", 0) / 1000)
        if "background" in options:
            self.server.working_until = time.monotonic() + options["background"]
        if "burn" in options:
            self.server.burning_until = time.monotonic() + options["burn"]
            threading.Thread(target=self.server.burn, daemon=True).start()
        if "mib" in options:
            self.server.ballast = b"x" * int(min(options["mib"], MOST_MIB) * 2**20)
        if "unready" in options:
            self.server.unready_until = time.monotonic() + options["unready"]
        self._reply(200, socket.gethostname())

    def _skip_body(self) -> None:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            self.rfile.read(size + len(b"\r\n"))
        while self.rfile.readline().strip():
            pass

    def _reply(self, status: int, text: str) -> None:
        body = f"{text}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    time.sleep(float(os.environ.get("START_DELAY_S", 0)))
    Server(("", int(os.environ.get("PORT", 8080))), Handler).serve_forever()
