"""Answers podtide from a process of its own, which neither a blocked loop, a held GIL nor a worker's death can stop."""

from __future__ import annotations

import fcntl
import os
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from podtide_app._table import FETCHES, MEMBERS, SERVER, Table

# podtide waits 2 s for an answer, and then calls again.
_DRAIN_S = 1.8
_SPLIT = "Some of the pod's processes count their jobs in another file. Give all containers the same /dev/shm.\n"


def answer(table: Table, method: str, path: str) -> tuple[int, str]:
    if (method, path) == ("DELETE", "/drain"):
        table.drain[0] = 0
        return 200, ""
    if (method, path) == ("PUT", "/drain"):
        table.drain[0] = 1
        deadline = time.monotonic() + _DRAIN_S
        while table.is_held(FETCHES):
            if time.monotonic() > deadline:
                return 503, "A fetch is still under way.\n"
            time.sleep(0.01)
        page = ""
    elif (method, path) == ("GET", "/metrics"):
        page = f"# TYPE podtide_jobs gauge\npodtide_jobs {table.jobs()}\n"
    else:
        return 404, "podtide-app answers GET /metrics, PUT /drain and DELETE /drain.\n"
    return (503, _SPLIT) if table.is_split() else (200, page)


def main(listener_descriptor: str, table_descriptor: str) -> None:
    listener = socket.socket(fileno=int(listener_descriptor))
    table = Table(int(table_descriptor), listener.getsockname()[1])

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def reply(self) -> None:
            status, text = answer(table, self.command, self.path.partition("?")[0])
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text.encode())

        do_GET = do_PUT = do_DELETE = reply

        def log_message(self, format: str, *args: object) -> None:
            pass

    # The server is no child of the app, which may wait for all of its children. The app goes on once the lock is held.
    locked, tell_locked = os.pipe()
    if os.fork():
        os.close(tell_locked)
        os._exit(0 if os.read(locked, 1) else 1)
    table.lock(SERVER, fcntl.LOCK_EX)
    os.write(tell_locked, b".")

    server = ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while table.is_held(MEMBERS):
        time.sleep(0.25)
    os._exit(0)
