"""The sandbox's keys and its administrator's token, made afresh for each run."""

import base64
import json
import secrets
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path

from autoscaler.kube.credentials import Credentials
from autoscaler.sandbox.addresses import API_PORT, NODE_IP

INSIDE_SERVER = f"https://{NODE_IP}:{API_PORT}"


@dataclass(frozen=True)
class Identity:
    home: Path

    @property
    def certificate(self) -> Path:
        return self.home / "server.crt"

    @property
    def key(self) -> Path:
        return self.home / "server.key"

    @property
    def tokens(self) -> Path:
        return self.home / "tokens.csv"

    def create(self) -> None:
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        name = x509.Name.from_rfc4514_string("CN=podtide-sandbox")
        addresses = [x509.IPAddress(IPv4Address(ip)) for ip in (NODE_IP, "127.0.0.1")]
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=365))
            .add_extension(x509.SubjectAlternativeName(addresses), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        self.certificate.write_bytes(certificate.public_bytes(pem))
        self.key.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
        )
        self.tokens.write_text(f"{secrets.token_hex()},admin,admin,system:masters\n")

    def credentials(self) -> Credentials:
        header = f"Bearer {self._token()}"

        async def authorization() -> str:
            return header

        return Credentials(INSIDE_SERVER, ssl.create_default_context(cafile=self.certificate), authorization)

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
