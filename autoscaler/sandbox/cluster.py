"""Process 1 of a sandbox, which runs the control plane, the gateway and the kubelet, and answers its owner.

The owner is the host process that started the sandbox. When its socket closes, the sandbox ends unless detached.
"""

import asyncio
import json
import os
import resource
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.resources import Json, Key
from autoscaler.kube.transport import connect
from autoscaler.sandbox import control_plane
from autoscaler.sandbox.errors import SandboxError
from autoscaler.sandbox.folders import Folder, tail
from autoscaler.sandbox.identity import Identity
from autoscaler.sandbox.kubelet.nodes import Kubelet
from autoscaler.sandbox.network import Network
from autoscaler.sandbox.processes import Process, Processes

RESTART_PAUSE_S = 1
POLL_S = 0.1
MESSAGE_BYTES = 2**16


class Owner:
    """The control socket to the host process that started the sandbox."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._detached = False

    def detach(self) -> None:
        self._detached = True

    async def next_request(self) -> Json:
        """Once the socket has closed, exit the process or, if detached, wait for ever."""
        with suppress(ConnectionError):
            if message := await asyncio.get_running_loop().sock_recv(self._control, MESSAGE_BYTES):
                request: Json = json.loads(message)
                return request
        if self._detached:
            await asyncio.Future()
        os._exit(0)

    def answer(self, answer: Json) -> None:
        self._control.send(json.dumps(answer).encode())


def run_cluster(folder: Folder, control: socket.socket, gateway: socket.socket) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    control.setblocking(False)
    owner = Owner(control)
    try:
        asyncio.run(_build_and_run(folder, owner, gateway))
    except* SandboxError as errors:
        owner.answer({"error": str(errors.exceptions[0])})


async def _build_and_run(folder: Folder, owner: Owner, gateway: socket.socket) -> None:
    processes, network, identity = Processes(), Network(), Identity(folder.memory)
    await network.build()
    identity.create()
    # The owner waits for this answer before it downloads Kubernetes, in case the sandbox cannot run here.
    owner.answer({})
    identity.write_kubeconfig(folder.kubeconfig, (await owner.next_request())["server"])
    async with connect(identity.credentials()) as api, asyncio.TaskGroup() as tasks:
        kubelet = Kubelet(api, folder, identity, network, processes)
        await Cluster(folder, owner, gateway, identity, processes, kubelet, tasks).run(api)


@dataclass
class Cluster:
    _folder: Folder
    _owner: Owner
    _gateway: socket.socket
    _identity: Identity
    _processes: Processes
    _kubelet: Kubelet
    _tasks: asyncio.TaskGroup
    _components: dict[str, Process] = field(default_factory=dict)
    _started: bool = False

    async def run(self, api: Api) -> None:
        self._tasks.create_task(self._start(api))
        while True:
            request = await self._owner.next_request()
            try:
                self._owner.answer({"result": self._serve(**request)})
            except SandboxError as error:
                self._owner.answer({"error": str(error)})

    async def _start(self, api: Api) -> None:
        commands = control_plane.prepare_control_plane(self._folder, self._identity)
        for name in ("etcd", "kube-apiserver"):
            self._tasks.create_task(self._supervise(name, commands.pop(name), control_plane.ENVIRONMENT))
        await _until_served(api, "/api/v1/namespaces/default/services/kubernetes")
        await control_plane.exempt_kubernetes_controllers(api)
        for name, command in commands.items():
            self._tasks.create_task(self._supervise(name, command, control_plane.ENVIRONMENT))
        door = self._gateway.fileno()
        gateway = [sys.executable, "-Pm", "autoscaler.sandbox.gateway.main", str(self._folder.memory), str(door)]
        self._tasks.create_task(self._supervise("gateway", gateway, os.environ, lambda: os.set_inheritable(door, True)))
        await self._kubelet.register_nodes()
        self._tasks.create_task(self._kubelet.run())
        # No pod is admitted before the controller manager has made this account.
        await _until_served(api, "/api/v1/namespaces/default/serviceaccounts/default")
        self._started = True
        self._owner.answer({})

    async def _supervise(
        self, name: str, command: list[str], env: Mapping[str, str], prepare: Callable[[], None] | None = None
    ) -> None:
        log = self._folder.log(name)
        while True:
            self._components[name] = self._processes.start(command, env, log, prepare)
            code = await self._components[name].wait()
            # The gateway holds the only copies of the host's listening sockets, so it cannot be restarted.
            if not self._started or name == "gateway":
                raise SandboxError(f"The sandbox's {name} exited with code {code}. Its log ends:\n{tail(log)[-4000:]}")
            await asyncio.sleep(RESTART_PAUSE_S)

    def _serve(self, action: str, name: str = "", namespace: str = "", number: int = 0) -> Any:
        match action:
            case "detach":
                self._owner.detach()
            case "signal":
                if name not in self._components:
                    raise SandboxError(f"No component is named {name!r}; choose from {', '.join(self._components)}.")
                self._components[name].signal(number)
            case "signal-pod":
                self._kubelet.pod(Key(namespace, name)).signal(number)
            case "pod-network":
                return self._kubelet.pod(Key(namespace, name)).network_id()
        return None


async def _until_served(api: Api, path: str) -> None:
    while True:
        with suppress(ApiError):
            await api.get(path)
            return
        await asyncio.sleep(POLL_S)
