"""A client that runs in a pod: `caller.py ADDRESS PATH HEADERS once|repeat`. It prints a line for each request.

`repeat` goes on until its input closes. It keeps each connection for a few requests, as a client's pool does.
"""

import json
import select
import sys
from contextlib import closing
from http.client import HTTPConnection, HTTPException

REQUESTS_PER_CONNECTION = 20


def call(connection, path, headers):
    try:
        connection.request("POST", path, headers=headers)
        reply = connection.getresponse()
        print(reply.status, reply.read().decode().strip(), flush=True)
    except (OSError, HTTPException) as error:
        print("failed", repr(error), flush=True)
        connection.close()


def main(address, path, headers, mode):
    while True:
        with closing(HTTPConnection(address, timeout=150)) as connection:
            for _ in range(REQUESTS_PER_CONNECTION):
                call(connection, path, json.loads(headers))
                if mode == "once" or select.select([sys.stdin], [], [], 0.05)[0]:
                    return


if __name__ == "__main__":
    main(*sys.argv[1:])
