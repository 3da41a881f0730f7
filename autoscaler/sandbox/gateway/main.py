"""Serves, from inside the sandbox, the listening sockets that its owner opens on the host's loopback.

A socket stays in the network where it was made, so these are the only ways in, and none leads out. This is a process
of its own so that heavy traffic does not delay the kubelet.
"""

import asyncio
import json
import socket
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import uvloop

from autoscaler.kube.transport import connect
from autoscaler.sandbox.gateway.front_door import CONNECT_TIMEOUT_S, FrontDoor
from autoscaler.sandbox.gateway.messages import copy_rest
from autoscaler.sandbox.identity import Identity


async def serve(identity: Identity, owner: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    async with connect(identity.credentials()) as api, asyncio.TaskGroup() as tasks:
        door = FrontDoor(api)
        tasks.create_task(door.slices.run())
        await door.slices.synced.wait()
        servers = []
        while True:
            message, descriptors, _, _ = await asyncio.to_thread(socket.recv_fds, owner, 1024, 1)
            if not message:
                await asyncio.Future()
            listener = socket.socket(fileno=descriptors[0])
            if target := json.loads(message):
                server = asyncio.start_server(partial(_forward, *target), sock=listener, backlog=socket.SOMAXCONN)
            else:
                server = loop.create_server(door.protocol, sock=listener, backlog=socket.SOMAXCONN)
            servers.append(await server)


async def _forward(ip: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer):
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                replies, requests = await asyncio.open_connection(ip, port)
        except OSError:
            return
        with closing(requests):
            await asyncio.gather(copy_rest(reader, requests), copy_rest(replies, writer))


if __name__ == "__main__":
    uvloop.run(serve(Identity(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2]))))
