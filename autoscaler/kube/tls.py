"""TLS contexts that accept what Kubernetes' own clients accept."""

import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def client_context(authority: bytes = b"") -> ssl.SSLContext:
    """`authority` is PEM; with none, the system's are trusted."""
    context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    accept_what_go_does(context)
    return context


def accept_what_go_does(context: ssl.SSLContext) -> None:
    """Accept an authority that is not a root, and the certificates with no key identifiers that older clusters have."""
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN


def present_certificate(context: ssl.SSLContext, key_pair: bytes) -> None:
    """`key_pair` is a certificate and its key, in PEM."""
    with private_file(key_pair) as path:
        context.load_cert_chain(path, password="")


@contextmanager
def private_file(content: bytes) -> Iterator[str]:
    """Yield the path of a file that only this user can read, since `ssl` reads keys only from files."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "key.pem")).write_bytes(content)
        yield str(path)
