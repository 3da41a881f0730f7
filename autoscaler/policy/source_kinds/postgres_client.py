"""Runs queries in read-only transactions, on a few connections to one PostgreSQL database."""

import asyncio
import ssl
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from urllib.parse import parse_qs, urlsplit

import asyncpg

from autoscaler.policy.source_kinds import web
from podtide import Source, SourceError

MOST_CONNECTIONS = 4
# Also how long a connection is kept from others while the server does not confirm that its query was cancelled.
CONNECTION_WAIT_S = 10
# A query is cancelled at the source's time-out. The server's own limit is for a controller that has gone.
_BEGIN = "BEGIN READ ONLY; SET LOCAL statement_timeout = '30s'"


class PostgresClient:
    def __init__(self, source: Source) -> None:
        url, secret = urlsplit(source.url), source.secret
        if "username" not in secret:
            raise SourceError("needs a Secret with username, and with password or a client certificate")
        self._pool = asyncpg.create_pool(
            url._replace(query="").geturl(),
            user=secret["username"].rstrip("\r\n"),
            password=secret.get("password", "").rstrip("\r\n"),
            ssl=_tls(source),
            min_size=0,
            max_size=MOST_CONNECTIONS,
            reset=_keep_settings,
            # PgBouncer may give each transaction another session, which lacks the statements that were prepared.
            statement_cache_size=0,
            server_settings={"application_name": "podtide"},
        )

    def close(self) -> None:
        self._pool.terminate()

    async def number(self, sql: str, arguments: Sequence[str]) -> float | None:
        try:
            async with (await self._pool).acquire(timeout=CONNECTION_WAIT_S) as connection:
                try:
                    rows = await _fetch(connection, sql, arguments)
                except asyncio.CancelledError:
                    # Closing waits until the server has cancelled the query, and ends the transaction.
                    with suppress(Exception):
                        await asyncio.wait_for(connection.close(), CONNECTION_WAIT_S)
                    raise
        except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError) as error:
            raise _plainly(error) from None
        if len(rows) > 1 or (rows and len(rows[0]) != 1):
            raise SourceError("gave several rows or columns; the query has to give one number, as with count(*)")
        if not rows or (value := rows[0][0]) is None:
            return None
        if not isinstance(value, int | float | Decimal):
            raise SourceError("gave something other than a number; cast it, or use extract(epoch FROM ...) for a time")
        return float(value)


async def _fetch(connection: asyncpg.Connection, sql: str, arguments: Sequence[str]) -> list[asyncpg.Record]:
    await connection.execute(_BEGIN)
    try:
        rows: list[asyncpg.Record] = await connection.fetch(sql, *arguments)
    except asyncpg.PostgresError:
        await connection.execute("ROLLBACK")
        raise
    await connection.execute("ROLLBACK")
    return rows


async def _keep_settings(_: asyncpg.Connection) -> None:
    """The rollback has undone all that a query did, so the pool's own reset would be a wasted round trip."""


def _tls(source: Source) -> ssl.SSLContext | str:
    usual = "verify-full" if source.secret.keys() & {"ca.crt", "tls.crt"} else "prefer"
    mode = parse_qs(urlsplit(source.url).query).get("sslmode", [usual])[0]
    if mode in ("disable", "prefer"):
        return mode
    context = web.tls_context(source.secret)
    context.check_hostname = mode == "verify-full"
    # As in libpq, `require` checks the certificate only if there is a CA.
    if mode == "require" and "ca.crt" not in source.secret:
        context.verify_mode = ssl.CERT_NONE
    return context


def _plainly(error: Exception) -> SourceError:
    """The server's messages may quote a row, which a tenant is not granted, so only an error's name is shown."""
    if isinstance(error, asyncpg.InvalidAuthorizationSpecificationError):
        cause = "refused the login; check the source's Secret, its sslmode and the server's pg_hba.conf"
    elif isinstance(error, asyncpg.InvalidCatalogNameError):
        cause = "has no such database; check its url"
    elif isinstance(error, ssl.SSLCertVerificationError):
        cause = web.UNTRUSTED
    elif isinstance(error, asyncpg.PostgresError) and not isinstance(error, asyncpg.PostgresConnectionError):
        cause = f"answered {type(error).__name__} (SQLSTATE {error.sqlstate}); the server's log has the details"
    else:
        cause = "took no connection, or closed it"
    return SourceError(cause)
