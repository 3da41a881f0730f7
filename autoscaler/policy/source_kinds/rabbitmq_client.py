"""Asks a RabbitMQ queue over AMQP for its ready messages, on one connection for each vhost."""

import logging

import aiormq
from aiormq.abc import AbstractChannel

from autoscaler.policy.source_kinds import web
from autoscaler.policy.source_kinds.shared import KeptConnection
from podtide import Source, SourceError

# The library would log every failed read, which the revision's condition reports.
logging.getLogger("aiormq").setLevel(logging.CRITICAL)


class _Link:
    def __init__(self, connection: aiormq.Connection, channel: AbstractChannel) -> None:
        self._connection, self.channel = connection, channel

    async def close(self) -> None:
        await self._connection.close()


class AmqpClient:
    def __init__(self, source: Source, vhost: str) -> None:
        self._address, self._vhost, self._secret = source.settings["amqp"], vhost, source.secret
        self._tls = web.tls_context(source.secret) if self._address.startswith("amqps:") else None
        self._link = KeptConnection(self._connect, lambda link: not link.channel.is_closed)

    async def aclose(self) -> None:
        await self._link.aclose()

    async def ready(self, queue: str) -> int:
        try:
            # A passive declaration makes no queue.
            return (await (await self._link.get()).channel.queue_declare(queue, passive=True)).message_count or 0
        except (aiormq.AMQPError, aiormq.ChannelInvalidStateError, OSError) as error:
            raise _plainly(error) from None

    async def _connect(self) -> _Link:
        connection = aiormq.Connection(f"{self._address}?name=podtide&heartbeat=10", context=self._tls)
        user, password = (self._secret.get(key, "").rstrip("\r\n") for key in ("username", "password"))
        # With no user, the library would log in as guest. A token takes the password's place.
        token = self._secret.get("token", "").strip()
        connection.url = connection.url.with_user(user or "podtide").with_password(token or password)
        connection.vhost = self._vhost
        try:
            await connection.connect()
            return _Link(connection, await connection.channel(publisher_confirms=False))
        except BaseException:
            await connection.close()
            raise


def _plainly(error: Exception) -> SourceError:
    if isinstance(error, aiormq.ChannelAccessRefused):
        cause = "does not let the source's user declare this queue passively; give the user a permission on it"
    elif isinstance(error, aiormq.ChannelNotFoundEntity):
        cause = "has no such queue at its amqp address"
    elif isinstance(error, aiormq.ProbableAuthenticationError | aiormq.AuthenticationError):
        cause = "refused the login at its amqp address; check the source's Secret"
    elif "CERTIFICATE_VERIFY_FAILED" in str(error):
        cause = web.UNTRUSTED
    else:
        cause = "took no connection at its amqp address, or closed it; check that the user may use this vhost"
    return SourceError(cause)
