"""A certificate authority that issues what cert-manager does for Knative."""

import secrets
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from autoscaler.kube.tls import client_context, present_certificate

DATA_PLANE = "data-plane.knative.dev"


class Authority:
    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={secrets.token_hex(4)}")
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(True, None), 1)

    def issue(self, *names, days=1):
        """A Secret's data."""
        key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=leaf")
        return {
            "tls.crt": self._sign(subject, key, x509.SubjectAlternativeName(map(x509.DNSName, names)), days),
            "tls.key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
            "ca.crt": self.pem,
        }

    def client_options(self):
        """For `asyncio.open_connection`, to an activator."""
        return {"ssl": client_context(self.pem), "server_hostname": "kn-routing"}

    def _sign(self, subject, key, extension, days):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(self._name, subject, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(now - timedelta(2)).not_valid_after(now + timedelta(days))
        return builder.add_extension(extension, False).sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def server_context(secret):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["h2", "http/1.1"])
    present_certificate(context, secret["tls.crt"] + secret["tls.key"])
    return context
