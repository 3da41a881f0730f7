"""Starts and controls a sandbox from the host."""

import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, Self

from autoscaler.kube.resources import Json
from autoscaler.sandbox.addresses import API_PORT, NODE_IP
from autoscaler.sandbox.audit import Write, read_writes
from autoscaler.sandbox.errors import SandboxError, check_support
from autoscaler.sandbox.folders import Folder, claim, folder_of
from autoscaler.sandbox.programs import ensure_programs, programs_folder

NAMESPACE = "podtide-system"
WEBHOOK_SERVICES = ("webhook-a", "webhook-b")
MANIFESTS = Path(__file__).parent / "manifests"
TIMEOUT_S = 120
POLL_S = 0.25


class Sandbox:
    """A context manager. The sandbox ends with the block, or with this process, unless it is detached."""

    front_door: str

    def __init__(
        self, *, install: bool = True, name: str | None = None, progress: Callable[[str], object] = lambda doing: None
    ) -> None:
        self.folder = folder_of(name or f"run-{secrets.token_hex(4)}")
        self.kubeconfig = self.folder.kubeconfig
        self._install = install
        self._progress = progress
        self._asking = threading.Lock()
        self._detached = False

    def __enter__(self) -> Self:
        check_support()
        with ExitStack() as undo:
            self._launch(undo)
            self._answer()
            ensure_programs()
            self._progress("Starting etcd and Kubernetes")
            self.front_door = f"http://127.0.0.1:{self._open_port(None)}"
            self._ask(server=f"https://127.0.0.1:{self.forward(NODE_IP, API_PORT)}")
            if self._install:
                self._progress("Installing podtide")
                self.install()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def detach(self) -> None:
        """Leave the sandbox running until `podtide sandbox down`."""
        self._ask(action="detach")
        self.folder.front_door.write_text(self.front_door)
        self._detached = True

    def install(self) -> None:
        self.kubectl("apply", "-k", str(MANIFESTS.resolve() / "standalone"))
        self.wait_until_installed()

    def wait_until_installed(self) -> None:
        """Until podtide's pods are ready, and its webhook is registered and has a pod behind both Services."""
        deadline = time.monotonic() + TIMEOUT_S
        while not self.is_installed():
            pods = self.get("pods", "-n", NAMESPACE)["items"]
            states = [state for pod in pods for state in pod["status"].get("containerStatuses", ())]
            if time.monotonic() > deadline or any(state["restartCount"] > 1 for state in states):
                listing = self.kubectl("get", "pods", "-n", NAMESPACE)
                raise SandboxError(f"podtide did not start in the sandbox.\n{listing}\n{self.podtide_logs()}")
            time.sleep(POLL_S)

    def kubectl(self, *args: str, stdin: str | None = None) -> str:
        """Return kubectl's output, or raise SandboxError with its error message."""
        done = subprocess.run(
            [programs_folder() / "kubectl", *args],
            input=stdin or "",
            env=client_environment(self.folder),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SandboxError(f"kubectl {' '.join(args)}: {(done.stderr or done.stdout).strip()}")
        return done.stdout

    def apply(self, *manifests: Json) -> None:
        self.kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))

    def get(self, *args: str) -> Json:
        found: Json = json.loads(self.kubectl("get", *args, "-o", "json"))
        return found

    def logs(self, namespace: str, pod: str) -> str:
        """The output of all the pod's containers and restarts, kept after the pod is gone."""
        logs = sorted(self.folder.pod_logs(namespace, pod).glob("*.log"))
        return "".join(log.read_text(errors="replace") for log in logs)

    def podtide_logs(self, lines: int = 40) -> str:
        """The last lines of the log of each of podtide's pods."""
        pods = sorted(path.name for path in self.folder.pod_logs(NAMESPACE, "").glob("*"))
        return "\n".join(
            line for pod in pods for line in (f"--- {pod}", *self.logs(NAMESPACE, pod).splitlines()[-lines:])
        )

    def forward(self, ip: str, port: int) -> int:
        """Return a port of the host's loopback that leads to this address inside."""
        return self._open_port((str(IPv4Address(ip)), port))

    def signal(self, component: str, signal: int) -> None:
        """Signal etcd, kube-apiserver, kube-controller-manager or kube-scheduler. A program that exits is restarted."""
        self._ask(action="signal", name=component, number=signal)

    def signal_pod(self, namespace: str, pod: str, signal: int) -> None:
        """Signal each container's process and its children."""
        self._ask(action="signal-pod", namespace=namespace, name=pod, number=signal)

    def pids(self, namespace: str, pod: str) -> list[int]:
        """The host's ids for all of a pod's processes."""
        network = f"net:[{self._ask(action='pod-network', namespace=namespace, name=pod)}]"
        found = []
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/net") == network:
                    found.append(int(pid))
        return sorted(found)

    def writes(self) -> list[Write]:
        """Every write that podtide's accounts have tried, oldest first."""
        return read_writes(self.folder.audit_log)

    def is_installed(self) -> bool:
        found = self.get("deployments,jobs,endpointslices,hpa", "-n", NAMESPACE)["items"]
        kinds = ("Deployment", "Job", "EndpointSlice", "HorizontalPodAutoscaler")
        deployments, jobs, slices, autoscalers = ([each for each in found if each["kind"] == kind] for kind in kinds)
        fewest = {each["metadata"]["name"]: each["spec"]["minReplicas"] for each in autoscalers}
        # A controller that moves between the webhook's Services is in both for a moment, so count pods too.
        served = {
            (each["metadata"]["labels"]["kubernetes.io/service-name"], endpoint["targetRef"]["name"])
            for each in slices
            for endpoint in each.get("endpoints") or ()
            if endpoint["conditions"].get("ready") and "targetRef" in endpoint
        }
        first, second = ({pod for name, pod in served if name == service} for service in WEBHOOK_SERVICES)
        return (
            all(
                each["status"].get("readyReplicas", 0) == fewest.get(each["metadata"]["name"], each["spec"]["replicas"])
                for each in deployments
            )
            # The Job that registers the webhook is deleted once it has succeeded.
            and not jobs
            and bool(first - second and second - first)
        )

    def _launch(self, undo: ExitStack) -> None:
        self._control, control = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._gateway, gateway = socket.socketpair(type=socket.SOCK_SEQPACKET)
        undo.enter_context(self._control).settimeout(TIMEOUT_S)
        undo.enter_context(self._gateway)
        with control, gateway, claim(self.folder) as lock, self.folder.log("kubelet").open("a") as log:
            descriptors = [lock.fileno(), control.fileno(), gateway.fileno()]
            self._supervisor = subprocess.Popen(
                [sys.executable, "-Pm", "autoscaler.sandbox.supervisor", self.folder.path, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
                # With a session of its own, the supervisor gets no Ctrl-C. This process does, and ends the sandbox.
                start_new_session=True,
            )
        undo.callback(self._stop)

    def _stop(self) -> None:
        if not self._detached:
            self._supervisor.terminate()
            self._control.close()
            self._supervisor.wait()

    def _open_port(self, target: tuple[str, int] | None) -> int:
        with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
            socket.send_fds(self._gateway, [json.dumps(target).encode()], [listener.fileno()])
            port: int = listener.getsockname()[1]
            return port

    def _ask(self, **request: object) -> Any:
        with self._asking:
            # If the sandbox has ended, its final error message can still be read.
            with suppress(ConnectionError):
                self._control.send(json.dumps(request).encode())
            return self._answer()

    def _answer(self) -> Any:
        try:
            answer = json.loads(self._control.recv(2**16) or '{"error": "The sandbox has stopped."}')
        except OSError as error:
            raise SandboxError(f"The sandbox does not answer: {error}.") from error
        if "error" in answer:
            raise SandboxError(answer["error"])
        return answer.get("result")


def client_environment(folder: Folder) -> dict[str, str]:
    """This process's environment, with kubectl on the path and pointed at the sandbox."""
    return {
        **os.environ,
        "KUBECONFIG": str(folder.kubeconfig),
        "KUBECACHEDIR": str(folder.path / "kubectl-cache"),
        "PATH": os.pathsep.join([str(programs_folder()), *os.get_exec_path()]),
    }
