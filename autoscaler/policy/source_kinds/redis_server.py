"""Reads from one Redis server. Lengths that are asked for together go in one round trip."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from autoscaler.policy.source_kinds.redis_streams import StreamCounter
from autoscaler.policy.source_kinds.shared import SharedRead
from podtide import SignalValue, SourceError

LENGTH_COMMANDS = {b"list": "LLEN", b"zset": "ZCARD", b"set": "SCARD", b"hash": "HLEN", b"none": "LLEN"}
CLOSING_S = 0.1


def connect(url: str, options: Mapping[str, Any]) -> Any:
    # One more try is for a connection that the server closed while it was idle. The caller sets the time-out.
    patience: dict[str, Any] = {"retry": Retry(NoBackoff(), 1), "socket_timeout": None, "socket_connect_timeout": None}
    return Redis.from_pool(ConnectionPool.from_url(url, protocol=2, max_connections=2**16, **patience, **options))


async def disconnect(redis: Any) -> None:
    # TLS would wait half a minute for a server that hangs to confirm.
    with suppress(TimeoutError, exceptions.RedisError):
        await asyncio.wait_for(redis.aclose(), CLOSING_S)


class RedisServer:
    def __init__(
        self, url: str, options: Mapping[str, Any], role: Literal["master", "in sync", "any"] = "in sync"
    ) -> None:
        self.url, self._redis, self._must_be_master = url, connect(url, options), role == "master"
        # For the keys that are not lists.
        self._commands: dict[str, str] = {}
        # The keys that will be read together as soon as the event loop has nothing else ready, and that read.
        self._batch_keys: set[str] = set()
        self._batch: SharedRead[dict[str, Any]] | None = None
        # The keys that existed when they were last read, and whether the server has always answered EXISTS.
        self._existing: set[str] = set()
        self._answers_exists = True
        # None until ROLE has been tried.
        self._answers_role = False if role == "any" else None
        self._streams = StreamCounter()

    async def aclose(self) -> None:
        await disconnect(self._redis)

    async def length(self, keys: Sequence[str]) -> int:
        """A key that does not exist is empty, since Redis deletes a list with its last item."""
        if self._batch is None or self._batch.is_over:
            self._batch, self._batch_keys = SharedRead(self._batch_lengths()), set()
        self._batch_keys.update(keys)
        replies, total = await self._batch.wait(), 0
        for key in set(keys):
            if not isinstance(reply := replies.get(key, 0), int):
                reply = await self._length_by_type(key, reply)
            total += reply
        return total

    async def unacknowledged(self, stream: str, group: str) -> int | SignalValue:
        count = await self._streams.unacknowledged(self._redis, stream, group)
        await self._check_role()
        return count

    async def _check_role(self) -> None:
        """A replica answers reads even while it is empty. The role is asked last, so that it vouches for the read."""
        if self._answers_role is False:
            return
        try:
            role, self._answers_role = await self._redis.execute_command("ROLE"), True
        except (exceptions.ResponseError, exceptions.ConnectionError) as error:
            if self._must_be_master and isinstance(error, exceptions.NoPermissionError):
                raise SourceError("does not let the source's user ask who is master; grant it +role") from None
            if self._must_be_master or (self._answers_role and not isinstance(error, exceptions.NoPermissionError)):
                raise
            # A single server's user need not have ROLE, and some proxies hang up on it.
            self._answers_role = False
            return
        if role[0] != b"master" and self._must_be_master:
            raise SourceError("is failing over: the server that Sentinel names is a replica")
        if role[0] == b"slave" and role[3] != b"connected":
            raise SourceError("is a replica that is not in sync with its master")

    async def _batch_lengths(self) -> dict[str, Any]:
        """Each key's length or error. Keys that do not exist may be left out."""
        keys, self._batch = self._batch_keys, None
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
        await self._check_role()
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
