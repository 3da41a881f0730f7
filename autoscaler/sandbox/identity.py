"""The sandbox's keys and its administrator's token, made afresh for each run."""

import base64
import json
import secrets
from datetime import timedelta
from ipaddress import IPv4Address
from pathlib import Path

from cryptography import x509

from autoscaler.kube.credentials import AUTHORIZATION, Credentials
from autoscaler.runtime.certificates import self_signed
from autoscaler.sandbox.addresses import API_PORT, NODE_IP

INSIDE_SERVER = f"https://{NODE_IP}:{API_PORT}"


class Identity:
    def __init__(self, home: Path) -> None:
        self.certificate = home / "server.crt"
        self.key = home / "server.key"
        self.tokens = home / "tokens.csv"

    def create(self) -> None:
        addresses = [x509.IPAddress(IPv4Address(ip)) for ip in (NODE_IP, "127.0.0.1")]
        pair = self_signed("podtide-sandbox", addresses, timedelta(days=365))
        self.certificate.write_bytes(pair.certificate)
        self.key.write_bytes(pair.key)
        self.tokens.write_text(f"{secrets.token_hex()},admin,admin,system:masters\n")

    def credentials(self) -> Credentials:
        header = {AUTHORIZATION: f"Bearer {self._token()}"}
        return Credentials(INSIDE_SERVER, api_key=header, ssl_ca_cert=str(self.certificate))

    def write_kubeconfig(self, path: Path, server: str) -> None:
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        name = "podtide-sandbox"
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": name, "user": {"token": self._token()}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(kubeconfig, indent=2))

    def _token(self) -> str:
        return self.tokens.read_text().partition(",")[0]
