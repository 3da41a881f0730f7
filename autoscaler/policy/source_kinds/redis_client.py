"""Reads from one Redis server. Lengths that are asked for together go in one round trip."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from autoscaler.kube.tls import private_file
from autoscaler.policy.source_kinds.shared import SharedRead
from autoscaler.policy.source_kinds.web import client_certificate
from podtide import Source, SourceError

LENGTH_COMMANDS = {b"list": "LLEN", b"zset": "ZCARD", b"set": "SCARD", b"hash": "HLEN", b"none": "LLEN"}
# Where Redis cannot tell a group's lag, the entries are counted, up to this many.
MOST_COUNTED = 100


class RedisClient:
    def __init__(self, source: Source) -> None:
        self._files, secret = ExitStack(), source.secret
        options: dict[str, Any] = {key: secret[key].rstrip("\r\n") for key in ("username", "password") if key in secret}
        if source.url.lower().startswith("rediss:"):
            options |= {"ssl_ca_data": secret.get("ca.crt"), "ssl_check_hostname": True}
            if pair := client_certificate(source.secret):
                options["ssl_certfile"] = self._files.enter_context(private_file(pair))
        # One more try is for a connection that the server closed while it was idle. The caller sets the time-out.
        options |= {"retry": Retry(NoBackoff(), 1), "socket_timeout": None, "socket_connect_timeout": None}
        pool = ConnectionPool.from_url(source.url, protocol=2, max_connections=2**16, **options)
        self._redis: Any = Redis.from_pool(pool)
        # For the keys that are not lists.
        self._commands: dict[str, str] = {}
        # The keys that will be read together as soon as the event loop has nothing else ready, and that read.
        self._batch_keys: set[str] = set()
        self._batch: SharedRead[dict[str, Any]] | None = None
        # The keys that existed when they were last read, and whether the server has always answered EXISTS.
        self._existing: set[str] = set()
        self._answers_exists = True

    async def aclose(self) -> None:
        self._files.close()
        await self._redis.aclose()

    async def length(self, keys: Sequence[str]) -> int:
        """A key that does not exist is empty, since Redis deletes a list with its last item."""
        if self._batch is None or self._batch.is_over:
            self._batch, self._batch_keys = SharedRead(self._batch_lengths()), set()
        self._batch_keys.update(keys)
        replies, total = await self._batch.wait(), 0
        for key in set(keys):
            if not isinstance(reply := replies.get(key, 0), int):
                with _plain_errors():
                    reply = await self._length_by_type(key, reply)
            total += reply
        return total

    async def unacknowledged(self, stream: str, group: str) -> int:
        with _plain_errors():
            try:
                groups = await self._redis.xinfo_groups(stream)
            except exceptions.ResponseError as error:
                if "no such key" in str(error).lower():
                    return 0
                raise
            found = next((each for each in groups if each["name"] == group.encode()), None)
            if found is None:
                # A worker often makes its group when it starts, so all of the stream waits for one.
                return int(await self._redis.xlen(stream))
            if (lag := found.get("lag")) is None:
                lag = len(await self._redis.xrange(stream, b"(" + found["last-delivered-id"], count=MOST_COUNTED))
            return int(lag + found["pending"])

    async def _batch_lengths(self) -> dict[str, Any]:
        """Each key's length or error. Keys that do not exist may be left out."""
        keys, self._batch = self._batch_keys, None
        with _plain_errors():
            # The queues of sleeping revisions do not exist, and one command shows that for all of them.
            if self._answers_exists and len(absent := keys - self._existing) > 1:
                try:
                    keys = keys if await self._redis.exists(*absent) else keys - absent
                except exceptions.ResponseError:
                    self._answers_exists = False
            async with self._redis.pipeline(transaction=False) as pipeline:
                for key in keys:
                    pipeline.execute_command(self._commands.get(key, "LLEN"), key)
                replies = dict(zip(keys, await pipeline.execute(raise_on_error=False), strict=True))
        self._existing -= keys
        self._existing.update(key for key, reply in replies.items() if reply)
        return replies

    async def _length_by_type(self, key: str, error: Exception) -> int:
        if not str(error).startswith("WRONGTYPE"):
            raise error
        if (command := LENGTH_COMMANDS.get(await self._redis.type(key))) is None:
            raise error
        self._commands[key] = command
        return int(await self._redis.execute_command(command, key))


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (exceptions.RedisError, OSError) as error:
        raise _plainly(error) from None


def _plainly(error: Exception) -> SourceError:
    """The library's own messages name the server's address and the user."""
    text = str(error)
    if isinstance(error, exceptions.AuthenticationError):
        cause = "refused the login; check username and password in the source's Secret"
    elif isinstance(error, exceptions.NoPermissionError):
        cause = "does not let the source's user read this key"
    elif isinstance(error, exceptions.BusyLoadingError):
        cause = "is loading its data"
    elif isinstance(error, exceptions.AskError):
        cause = "is a Redis Cluster, and this key is on another node; give that node a source of its own"
    elif text.startswith("WRONGTYPE"):
        cause = "holds another type at this key; use list for a list, set, sorted set or hash, and stream for a stream"
    elif "CERTIFICATE_VERIFY_FAILED" in text:
        cause = "has a certificate that is not trusted; put its CA in the Secret as ca.crt"
    elif isinstance(error, exceptions.ResponseError):
        cause = f"answered {text[:80]}"
    else:
        cause = "took no connection, or closed it"
    return SourceError(cause)
