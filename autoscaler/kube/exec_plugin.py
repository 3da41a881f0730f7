"""Runs a kubeconfig's `exec` credential plugin. The library's runner hides prompts, and has no `provideClusterInfo`."""

import asyncio
import os
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.kube_config import ConfigNode, FileOrData

from autoscaler.kube.resources import Json

V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
EXTENSION = "client.authentication.k8s.io/exec"
CLUSTER_INFO = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")


class _Spec(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[dict[str, str]] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None

    @property
    def key_pair(self) -> bytes:
        return f"{self.client_certificate_data}\n{self.client_key_data}".strip().encode()

    @property
    def expired(self) -> bool:
        return self.expiration_timestamp is not None and self.expiration_timestamp < datetime.now(UTC)


class _Answer(msgspec.Struct, rename="camel"):
    api_version: str
    status: Status


class ExecPlugin:
    def __init__(self, entry: Json, folder: Path, cluster: ConfigNode) -> None:
        try:
            spec = msgspec.convert(entry, _Spec)
        except msgspec.ValidationError as error:
            raise ConfigException(f"exec: {error}") from None
        if spec.api_version not in (V1, V1BETA1):
            raise ConfigException(f"exec.apiVersion is {spec.api_version!r}, and must be {V1} or {V1BETA1}")
        self._mode = spec.interactive_mode or ("IfAvailable" if spec.api_version == V1BETA1 else "")
        if self._mode not in ("Never", "IfAvailable", "Always"):
            raise ConfigException(f"exec.interactiveMode is {self._mode!r}, and must be Never, IfAvailable or Always")
        self._spec, self._cluster = spec, cluster
        self._command = str(folder / spec.command) if os.sep in spec.command else spec.command
        self._status: Status | None = None

    async def status(self) -> Status:
        """The plugin's answer is used until it expires, or `forget` is called."""
        if self._status is None or self._status.expired:
            self._status = self._accept(await self._run())
        return self._status

    def forget(self) -> None:
        self._status = None

    async def _run(self) -> bytes:
        spec, interactive = self._spec, self._mode != "Never" and os.isatty(0)
        if self._mode == "Always" and not interactive:
            raise ConfigException("exec.interactiveMode is Always, and standard input is not a terminal")
        request: Json = {"interactive": interactive}
        if spec.provide_cluster_info:
            request["cluster"] = _cluster_info(self._cluster)
        info = msgspec.json.encode({"kind": "ExecCredential", "apiVersion": spec.api_version, "spec": request})
        variables = {each.get("name", ""): each.get("value", "") for each in spec.env}
        try:
            # The plugin shares standard error, where it prompts, and has no deadline: someone may be logging in.
            process = await asyncio.create_subprocess_exec(
                self._command,
                *spec.args,
                env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": info.decode()},
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
            )
        except OSError as error:
            hint = f" ({spec.install_hint.strip()})" if spec.install_hint else ""
            raise ConfigException(f"exec.command {self._command!r} cannot be run: {error.strerror}{hint}") from None
        try:
            output, _ = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise ConfigException(f"exec.command {self._command!r} failed with the exit code {process.returncode}")
        return output

    def _accept(self, output: bytes) -> Status:
        who = f"exec.command {self._command!r}"
        try:
            answer = msgspec.json.decode(output, type=_Answer)
        except msgspec.DecodeError as error:
            raise ConfigException(f"{who} printed no ExecCredential: {error}") from None
        status = answer.status
        if answer.api_version != self._spec.api_version:
            raise ConfigException(
                f"{who} answered in {answer.api_version}, and exec.apiVersion is {self._spec.api_version}"
            )
        has_half_a_pair = bool(status.client_certificate_data) != bool(status.client_key_data)
        if has_half_a_pair or not (status.token or status.key_pair):
            raise ConfigException(f"{who} must give a token, or both a client certificate and its key")
        return status


def _cluster_info(cluster: ConfigNode) -> Json:
    info = {field: cluster[field] for field in CLUSTER_INFO if cluster.safe_get(field)}
    folder = os.path.dirname(cluster.path or "")
    if authority := FileOrData(cluster, "certificate-authority", file_base_path=folder).as_data():
        info["certificate-authority-data"] = authority
    configs = (each.get("extension") for each in cluster.value.get("extensions", ()) if each.get("name") == EXTENSION)
    return {**info, "config": next(configs, None)}
