"""Bounded HTTP requests to a source, with the credentials in its Secret."""

import base64
import ssl
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp

from autoscaler.kube.tls import client_context, present_certificate
from podtide import Source, SourceError

HEADER_PREFIX = "header."
BAD_CERTIFICATES = "has a Secret whose ca.crt, tls.crt or tls.key cannot be used; give them as PEM"
UNTRUSTED = "has a certificate that is not trusted; put its CA in the Secret as ca.crt"


class Reply(NamedTuple):
    status: int
    body: bytearray


async def request(source: Source, url: str, most_bytes: int, form: Mapping[str, str] | None = None) -> Reply:
    """A GET, or with `form` a POST. No message names the address, which a tenant need not know."""
    if "web" not in source.clients:
        source.clients["web"] = new_session(source.url, source.secret)
    try:
        return await fetch(source.clients["web"], url, most_bytes, form)
    except aiohttp.ClientConnectorCertificateError:
        raise SourceError(UNTRUSTED) from None
    except aiohttp.ClientConnectorError:
        raise SourceError("took no connection") from None
    except (aiohttp.ClientError, OSError):
        raise SourceError("gave no complete HTTP reply") from None


def new_session(url: str, secret: Mapping[str, str]) -> aiohttp.ClientSession:
    # With no limit on connections, one slow request keeps no other waiting.
    tls = tls_context(secret) if url.lower().startswith("https:") else True
    headers, connector = _headers(secret), aiohttp.TCPConnector(limit=0, ssl=tls)
    return aiohttp.ClientSession(connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar())


async def fetch(
    session: aiohttp.ClientSession, url: str, most_bytes: int, form: Mapping[str, str] | None = None
) -> Reply:
    async with session.request("POST" if form else "GET", url, data=form, allow_redirects=False) as got:
        body = bytearray()
        async for chunk in got.content.iter_any():
            body += chunk
            if len(body) > most_bytes:
                raise SourceError(f"sent more than {most_bytes} bytes")
        return Reply(got.status, body)


def refusal(status: int) -> SourceError:
    hint = "; check the source's Secret" if status in (401, 403) else ", and redirects are not followed"
    return SourceError(f"answered {status}{hint if status in (401, 403) or 300 <= status < 400 else ''}")


def _headers(secret: Mapping[str, str]) -> dict[str, str]:
    # A Secret made from a file often ends in a line break.
    values = {key: value.rstrip("\r\n") for key, value in secret.items()}
    # A cache on the way would answer with an old number.
    headers = {"User-Agent": "podtide", "Accept": "application/json", "Cache-Control": "no-cache"}
    if "token" in values:
        headers["Authorization"] = f"Bearer {values['token']}"
    elif "username" in values:
        pair = f"{values['username']}:{values.get('password', '')}"
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    return headers | {key.removeprefix(HEADER_PREFIX): values[key] for key in values if key.startswith(HEADER_PREFIX)}


def tls_context(secret: Mapping[str, str]) -> ssl.SSLContext:
    try:
        context = client_context(secret.get("ca.crt", "").encode())
        if pair := client_certificate(secret):
            present_certificate(context, pair)
    except (ssl.SSLError, ValueError):
        raise SourceError(BAD_CERTIFICATES) from None
    return context


def client_certificate(secret: Mapping[str, str]) -> bytes:
    """The certificate and its key, as PEM; empty if the Secret has none."""
    return "\n".join(secret[key] for key in ("tls.crt", "tls.key") if key in secret).encode()
