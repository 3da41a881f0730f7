"""The activator's certificate, and the authorities that it trusts, as Knative keeps them."""

import logging
import ssl
from collections.abc import Mapping

from cryptography import x509

from autoscaler.kube.tls import present_certificate

log = logging.getLogger(__name__)

SECRET = "routing-serving-certs"
TRUST_BUNDLE_LABEL = "networking.knative.dev/trust-bundle"
# Every certificate has the first name. An activator's has the second too, and a queue-proxy's has its namespace's.
DATA_PLANE_NAME = "data-plane.knative.dev"
ROUTING_NAME = "kn-routing"


def name_of_namespace(namespace: str) -> str:
    return f"kn-user-{namespace}"


class Certificates:
    """A change applies to new connections. Until there is a certificate, or an authority, handshakes fail."""

    def __init__(self) -> None:
        self.server = _context(ssl.PROTOCOL_TLS_SERVER, "h2", "http/1.1")
        self.expires_at: float | None = None
        self._own_authority = b""
        self._bundles: Mapping[str, bytes] = {}
        self._trust()

    def set_secret(self, data: Mapping[str, bytes]) -> None:
        """A Secret that cannot be used leaves the last good certificate in force."""
        server = _context(ssl.PROTOCOL_TLS_SERVER, "h2", "http/1.1")
        try:
            present_certificate(server, data["tls.key"] + b"\n" + data["tls.crt"])
            expires_at = x509.load_pem_x509_certificate(data["tls.crt"]).not_valid_after_utc.timestamp()
        except (KeyError, ValueError, ssl.SSLError) as error:
            log.warning("the Secret %s cannot be used (%r); give it a matching tls.crt and tls.key", SECRET, error)
        else:
            self.server, self.expires_at = server, expires_at
        self._own_authority = data.get("ca.crt", b"")
        self._trust()

    def set_bundles(self, bundles: Mapping[str, bytes]) -> None:
        """PEM text, by where it came from."""
        if bundles != self._bundles:
            self._bundles = bundles
            self._trust()

    def client(self, *, http2: bool) -> ssl.SSLContext:
        return self._clients[http2]

    def _trust(self) -> None:
        self._clients = [_context(ssl.PROTOCOL_TLS_CLIENT, protocol) for protocol in ("http/1.1", "h2")]
        for origin, pem in {f"ca.crt of the Secret {SECRET}": self._own_authority, **self._bundles}.items():
            try:
                for client in self._clients if pem else ():
                    client.load_verify_locations(cadata=pem.decode("ascii", "ignore"))
            except (ValueError, ssl.SSLError):
                log.warning("%s is not trusted, because it is not certificates in PEM", origin)


def _context(role: ssl._SSLMethod, *protocols: str) -> ssl.SSLContext:
    context = ssl.SSLContext(role)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_alpn_protocols(protocols)
    # As in Go, a bundle may hold an intermediate authority, and a common name is not a name.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    return context
