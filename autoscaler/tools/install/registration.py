"""Gives the webhook a certificate and a secret path, which it tells the API server, and the metrics a token."""

import asyncio
import re
import secrets
import time
from base64 import b64decode, b64encode
from datetime import timedelta

from cryptography import x509

from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.resources import SECRETS, Json, Resource
from autoscaler.runtime.certificates import KeyPair, self_signed, time_left
from autoscaler.runtime.metrics_page import TOKEN_KEY, TOKEN_SECRET
from autoscaler.wire.ports import WEBHOOK_SECRET

REGISTRATION = Resource("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations").path(name="podtide")
JOBS = Resource("batch/v1", "jobs")
LIFETIME = timedelta(days=3650)
RENEW_WITHIN = timedelta(days=365)
# The API server wants each segment of a webhook's path to be a DNS name.
PATH_PATTERN = re.compile(rb"/[0-9a-f]{32}")
# The Job can start before kubectl has applied its rights or the registration, and can run beside an earlier one.
PASSING_STATUSES = (403, 404, 409)
PATIENCE_S = 30
RETRY_S = 0.25


async def register(api: Api, namespace: str, job: str | None = None) -> str:
    """Return a sentence that says what was done. `job` names the Job that this runs in."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            outcome = await _register_once(api, namespace)
            if job:
                await _expire_if_from_kubectl(api, JOBS.path(namespace, job))
            return outcome
        except ApiError as error:
            if error.status not in PASSING_STATUSES or time.monotonic() > deadline:
                raise
        await asyncio.sleep(RETRY_S)


async def _expire_if_from_kubectl(api: Api, job_path: str) -> None:
    """A Job that stays would fail kubectl's next apply of a new image. One that goes, Flux would make again."""
    job = await api.get(job_path)
    if any(entry["manager"].startswith("kubectl") for entry in job["metadata"].get("managedFields", ())):
        await api.patch(job_path, {"spec": {"ttlSecondsAfterFinished": 0}})


async def _register_once(api: Api, namespace: str) -> str:
    secret_path = SECRETS.path(namespace, WEBHOOK_SECRET)
    secret, registration = await api.get(secret_path), await api.get(REGISTRATION)
    stored = {name: b64decode(text) for name, text in secret.get("data", {}).items()}
    services = [entry["clientConfig"]["service"] for entry in registration["webhooks"]]
    hosts = list(dict.fromkeys(x509.DNSName(f"{each['name']}.{each['namespace']}.svc") for each in services))

    old = KeyPair(stored.get("tls.crt", b""), stored.get("tls.key", b""))
    left = time_left(old, hosts)
    pair = old if left > RENEW_WITHIN else self_signed(WEBHOOK_SECRET, hosts, LIFETIME)
    # Controllers serve the old certificate until they next read the Secret, and it may lack only a new Service's name.
    is_renewal = pair != old and any(time_left(old, [host]) for host in hosts)
    trusted = [pair.certificate, old.certificate] if is_renewal else [pair.certificate]
    path = stored["path"] if PATH_PATTERN.fullmatch(stored.get("path", b"")) else f"/{secrets.token_hex(16)}".encode()

    # The registration goes first, so that no controller serves a certificate that is not trusted yet.
    entries = [change for entry in registration["webhooks"] if (change := _change(entry, trusted, path.decode()))]
    if entries:
        await api.patch(REGISTRATION, {**_if_unchanged(registration), "webhooks": entries}, strategic=True)
    wanted = {"tls.crt": pair.certificate, "tls.key": pair.key, "path": path}
    data = {name: b64encode(value).decode() for name, value in wanted.items() if stored.get(name) != value}
    if data:
        await api.patch(secret_path, {**_if_unchanged(secret), "data": data})
    await _make_metrics_token(api, namespace)

    if pair != old:
        return f"The webhook is registered, with a {'renewed' if is_renewal else 'new'} certificate."
    return "The webhook is registered again." if entries or data else "The webhook is already registered."


async def _make_metrics_token(api: Api, namespace: str) -> None:
    secret = await api.get(path := SECRETS.path(namespace, TOKEN_SECRET))
    if not secret.get("data", {}).get(TOKEN_KEY):
        await api.patch(path, {**_if_unchanged(secret), "stringData": {TOKEN_KEY: secrets.token_hex(32)}})


def _change(entry: Json, trusted: list[bytes], path: str) -> Json | None:
    """A bundle that holds more than is needed stays, since a run just before this one may have renewed."""
    client = entry["clientConfig"]
    bundle = b64decode(client.get("caBundle", ""))
    if all(certificate in bundle for certificate in trusted) and client["service"].get("path") == path:
        return None
    wanted = {"caBundle": b64encode(b"".join(trusted)).decode(), "service": {"path": path}}
    return {"name": entry["name"], "clientConfig": wanted}


def _if_unchanged(manifest: Json) -> Json:
    return {"metadata": {"resourceVersion": manifest["metadata"]["resourceVersion"]}}
