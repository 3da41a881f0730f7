"""Asks JetStream's API about consumers, on one connection. In a cluster, a consumer's leader answers."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from nats import errors
from nats.aio.client import Client, RawCredentials

from autoscaler.policy.source_kinds import web
from autoscaler.policy.source_kinds.shared import KeptConnection
from podtide import Source, SourceError

# The source's own time-out, which is at most this, ends a read.
LONGEST_READ_S = 30
NO_SUCH_CONSUMER, NO_SUCH_STREAM = 10014, 10059


class _Error(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class _Cluster(msgspec.Struct):
    leader: str = ""


class _Consumer(msgspec.Struct):
    error: _Error | None = None
    cluster: _Cluster | None = None
    num_pending: int | None = None
    num_ack_pending: int | None = None


class NatsClient:
    def __init__(self, source: Source) -> None:
        self._url, secret = source.url, {key: value.strip() for key, value in source.secret.items()}
        # The library would search for ever in a file that lacks the first of these.
        if "creds" in secret and not all(part in secret["creds"] for part in ("BEGIN NATS USER JWT", "NKEY SEED")):
            raise SourceError("has a Secret whose creds is no credentials file; give the whole .creds file")
        self._options: dict[str, Any] = {
            "user": secret.get("username"),
            "password": secret.get("password"),
            "token": secret.get("token"),
            "nkeys_seed_str": secret.get("nkey"),
            "user_credentials": RawCredentials(f"{secret['creds']}\n") if "creds" in secret else None,
        }
        if self._url.startswith("tls:") or secret.keys() & {"ca.crt", "tls.crt"}:
            self._options["tls"] = web.tls_context(secret)
        self._connection = KeptConnection(self._connect, lambda client: client.is_connected)
        # The consumers whose reads are under way, by subject. A refusal comes apart from the request that it is for.
        self._asking: dict[asyncio.Timeout, str] = {}
        self._is_cluster = False

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def unfinished(self, stream: str, consumer: str) -> int | None:
        try:
            info = msgspec.json.decode(await self._ask(f"$JS.API.CONSUMER.INFO.{stream}.{consumer}"), type=_Consumer)
        except (errors.Error, OSError, msgspec.DecodeError) as error:
            raise _plainly(error) from None
        if info.error:
            if info.error.err_code in (NO_SUCH_CONSUMER, NO_SUCH_STREAM):
                return None
            raise SourceError(f"answered {info.error.description[:80]}")
        # While a consumer has no leader, another server may answer with zeros, and with or without `cluster`.
        self._is_cluster |= info.cluster is not None
        has_leader = not self._is_cluster or (info.cluster and info.cluster.leader)
        if not has_leader or info.num_pending is None or info.num_ack_pending is None:
            raise SourceError("has no leader for this consumer")
        return info.num_pending + info.num_ack_pending

    async def _ask(self, subject: str) -> bytes:
        client = await self._connection.get()
        try:
            async with asyncio.timeout(None) as refusal:
                self._asking[refusal] = subject
                return (await client.request(subject, timeout=LONGEST_READ_S)).data
        except TimeoutError:
            if refusal.expired():
                raise SourceError(f"does not let the source's user publish to {subject}") from None
            raise
        finally:
            del self._asking[refusal]

    async def _on_error(self, error: Exception) -> None:
        """Also keeps the library from logging the error, which may name the server."""
        for refusal, subject in self._asking.items():
            if f'publish to "{subject.lower()}"' in str(error).lower() and not refusal.expired():
                refusal.reschedule(0)

    async def _connect(self) -> Client:
        client, self._is_cluster = Client(), False
        try:
            # The next read connects again. The pings find a server that went away without closing the connection.
            await client.connect(
                self._url,
                name="podtide",
                allow_reconnect=False,
                # With no limit, the library would try again by itself.
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=LONGEST_READ_S,
                ping_interval=5,
                error_cb=self._on_error,
                **self._options,
            )
        except BaseException:
            with suppress(Exception):
                await client.close()
            raise
        return client


def _plainly(error: Exception) -> SourceError:
    if isinstance(error, errors.NoRespondersError):
        cause = "has no JetStream for the source's account"
    elif isinstance(error, msgspec.DecodeError):
        cause = "sent something other than an answer of JetStream's API"
    elif "authorization" in str(error).lower():
        cause = "refused the login; check the source's Secret"
    elif "CERTIFICATE_VERIFY_FAILED" in str(error):
        cause = web.UNTRUSTED
    elif isinstance(error, errors.SecureConnWantedError):
        cause = "does not offer TLS"
    else:
        cause = "took no connection, or closed it"
    return SourceError(cause)
