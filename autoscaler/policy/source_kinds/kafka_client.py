"""Connections to a Kafka cluster's brokers.

aiokafka's own clients would fetch every topic's metadata in the background, and hide why a connection failed.
"""

import asyncio
import logging
import ssl
from collections import defaultdict
from contextlib import suppress
from typing import Any

from aiokafka import errors
from aiokafka.conn import create_conn

from autoscaler.policy.source_kinds.web import UNTRUSTED, tls_context
from podtide import Source, SourceError

Address = tuple[str, int]

# It would log the user's name at each login.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


class UnreachableError(SourceError):
    """Another broker may still answer."""


class Cluster:
    def __init__(self, source: Source, bootstrap: list[Address]) -> None:
        self._bootstrap = bootstrap
        self._connections: dict[Address, Any] = {}
        self._connecting: defaultdict[Address, asyncio.Lock] = defaultdict(asyncio.Lock)
        has_tls, login = source.url.startswith("kafka+ssl:"), source.secret.keys() & {"username", "password"}
        if (login or "sasl" in source.settings) and len(login) < 2:
            raise SourceError("needs both username and password in its Secret for SASL")
        self._options = {
            "client_id": "podtide",
            "security_protocol": "SASL_" * bool(login) + ("SSL" if has_tls else "PLAINTEXT"),
            "ssl_context": tls_context(source.secret) if has_tls else None,
            "sasl_mechanism": source.settings.get("sasl", "PLAIN"),
            **{f"sasl_plain_{key}": source.secret[key].rstrip("\r\n") for key in login},
        }

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    async def ask_any(self, request: Any) -> Any:
        *others, last = self._bootstrap
        for address in others:
            with suppress(UnreachableError):
                return await self._ask_bootstrap(address, request)
        return await self._ask_bootstrap(last, request)

    async def _ask_bootstrap(self, address: Address, request: Any) -> Any:
        try:
            return await self.ask(address, request)
        except (UnreachableError, asyncio.CancelledError):
            # A broker that hangs uses up this read's time, so the next read starts with another.
            self._bootstrap.sort(key=lambda each: each == address)
            raise

    async def ask(self, address: Address, request: Any) -> Any:
        try:
            if (kept := self._connections.get(address)) and kept.connected():
                # The broker may have closed it just now, as when a SASL session expires.
                with suppress(errors.KafkaConnectionError):
                    return await _send(kept, request)
            async with self._connecting[address]:
                if not (address in self._connections and self._connections[address].connected()):
                    self._connections[address] = await create_conn(*address, **self._options)
            return await _send(self._connections[address], request)
        except (errors.KafkaError, OSError) as error:
            raise _plainly(error) from None


async def _send(connection: Any, request: Any) -> Any:
    try:
        return await connection.send(request)
    except asyncio.CancelledError:
        # Replies come in order, so every later request would wait behind one that hangs.
        connection.close()
        raise


def _plainly(error: Exception) -> SourceError:
    """The library's own messages name the broker's address and the user."""
    if isinstance(error, errors.SaslAuthenticationFailed):
        return SourceError("refused the login; check username and password in the source's Secret")
    if isinstance(error, (errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError)):
        return SourceError("does not offer this SASL mechanism; check sasl in the source's settings")
    if isinstance(error, ssl.SSLCertVerificationError):
        return UnreachableError(UNTRUSTED)
    if isinstance(error, (errors.KafkaConnectionError, ssl.SSLError, ConnectionResetError)):
        return UnreachableError("closed the connection; check whether it needs TLS, a client certificate or SASL")
    if isinstance(error, OSError):
        return UnreachableError("has a broker that took no connection; check its url and advertised listeners")
    return SourceError(f"failed with {type(error).__name__}")
