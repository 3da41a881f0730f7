"""Self-signed certificates for TLS servers."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

# The machine that checks a certificate may have a slower clock than the one that made it.
BACKDATE = timedelta(days=1)


class KeyPair(NamedTuple):
    """Both in PEM."""

    certificate: bytes
    key: bytes


def self_signed(common_name: str, hosts: Sequence[x509.GeneralName], lifetime: timedelta) -> KeyPair:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={common_name}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return KeyPair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()),
    )


def time_left(pair: KeyPair, hosts: Sequence[x509.GeneralName]) -> timedelta:
    """How long the pair can still serve all of these hosts. Zero if it has expired, is damaged or lacks a host."""
    try:
        certificate = x509.load_pem_x509_certificate(pair.certificate)
        key = serialization.load_pem_private_key(pair.key, password=None)
        named = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, x509.ExtensionNotFound):
        return timedelta(0)
    if key.public_key() != certificate.public_key() or not set(hosts) <= set(named):
        return timedelta(0)
    return max(certificate.not_valid_after_utc - datetime.now(UTC), timedelta(0))
