"""Finds the Redis server that has a key: the only one, the master that Sentinels name, or a node of a Cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

from redis import exceptions
from redis.crc import key_slot

from autoscaler.kube.tls import private_file
from autoscaler.policy.source_kinds.redis_entry import is_cluster, server_urls
from autoscaler.policy.source_kinds.redis_server import RedisServer, connect, disconnect
from autoscaler.policy.source_kinds.shared import SharedRead
from autoscaler.policy.source_kinds.web import client_certificate
from podtide import SignalValue, Source, SourceError

# Once one Sentinel has answered, the others get this long to show that they know of a later failover.
OTHER_SENTINELS_S = 0.1
MOST_REDIRECTS = 3
T = TypeVar("T")
Read = Callable[[RedisServer], Awaitable[T]]


class RedisClient:
    def __init__(self, source: Source) -> None:
        self._files, tls = ExitStack(), dict[str, Any]()
        if source.url.lower().startswith("rediss:"):
            tls = {"ssl_ca_data": source.secret.get("ca.crt"), "ssl_check_hostname": True}
            if pair := client_certificate(source.secret):
                tls["ssl_certfile"] = self._files.enter_context(private_file(pair))
        urls, options = server_urls(source.url), tls | _login(source.secret)
        self._servers: _Single | _Sentinels | _Cluster
        if name := source.settings.get("sentinel"):
            self._servers = _Sentinels(urls, options, name, tls | _login(source.secret, "sentinel-"))
        else:
            self._servers = _Cluster(urls, options) if is_cluster(source.settings) else _Single(source.url, options)

    async def aclose(self) -> None:
        self._files.close()
        await self._servers.aclose()

    async def length(self, keys: Sequence[str]) -> int:
        with _plain_errors():
            if not isinstance(self._servers, _Cluster):
                return await self._length(keys)
            total = 0
            # Waiting for every key leaves no read running without a time-out.
            for length in await asyncio.gather(*(self._length([key]) for key in set(keys)), return_exceptions=True):
                if isinstance(length, BaseException):
                    raise length
                total += length
            return total

    async def unacknowledged(self, stream: str, group: str) -> int | SignalValue:
        with _plain_errors():
            return await self._servers.read(stream, lambda server: server.unacknowledged(stream, group))

    async def _length(self, keys: Sequence[str]) -> int:
        return await self._servers.read(keys[0], lambda server: server.length(keys))


class _Single(RedisServer):
    async def read(self, _key: str, read: Read[T]) -> T:
        return await read(self)


class _Sentinels:
    """Every poll asks for the master, since one that has been replaced goes on calling itself master for a while."""

    def __init__(self, urls: list[str], options: Mapping[str, Any], name: str, own_options: Mapping[str, Any]) -> None:
        self._url, self._options, self._name = urls[0], options, name
        self._sentinels = [connect(urlsplit(url)._replace(path="").geturl(), own_options) for url in urls]
        self._search: SharedRead[RedisServer] | None = None
        self._master: RedisServer | None = None

    async def aclose(self) -> None:
        await asyncio.gather(*map(disconnect, self._sentinels), *([self._master.aclose()] if self._master else []))

    async def read(self, _key: str, read: Read[T]) -> T:
        if self._search is None or self._search.is_over:
            self._search = SharedRead(self._find_master())
        return await read(await self._search.wait())

    async def _find_master(self) -> RedisServer:
        views = await self._views()
        newest = max(views, key=lambda view: view["config-epoch"])
        flags = ",".join(view["flags"] for view in views if view["config-epoch"] == newest["config-epoch"])
        if "o_down" in flags or "failover_in_progress" in flags:
            raise SourceError("is failing over")
        url, before = _with_address(self._url, newest["ip"], newest["port"]), self._master
        if before and before.url == url:
            return before
        master = self._master = RedisServer(url, self._options, role="master")
        if before:
            await before.aclose()
        return master

    async def _views(self) -> list[dict[str, Any]]:
        """What each Sentinel that answers in time knows of the master."""
        tasks = [asyncio.create_task(self._view(each)) for each in self._sentinels]
        try:
            for answer in asyncio.as_completed(tasks):
                if isinstance(await answer, dict):
                    await asyncio.wait(tasks, timeout=OTHER_SENTINELS_S)
                    break
            answers = [task.result() for task in tasks if task.done()]
        finally:
            for task in tasks:
                task.cancel()
        if views := [each for each in answers if isinstance(each, dict)]:
            return views
        raise SourceError(str(answers[0]))

    async def _view(self, sentinel: Any) -> dict[str, Any] | SourceError:
        try:
            return dict(await sentinel.execute_command("SENTINEL MASTER", self._name))
        except (exceptions.AuthenticationError, exceptions.NoPermissionError):
            keys = "sentinel-username and sentinel-password in the source's Secret"
            return SourceError(f"has a Sentinel that refused the login; check {keys}, and grant +sentinel|master")
        except (exceptions.RedisError, OSError) as error:
            return _plainly(error)


class _Cluster:
    """Follows MOVED, which every node but a key's master answers. So one shard's failure leaves the others readable."""

    def __init__(self, urls: list[str], options: Mapping[str, Any]) -> None:
        self._seeds, self._options = urls, options
        # In the order in which they are asked about a hash slot whose master is unknown.
        self._nodes = {url: RedisServer(url, options, role="any") for url in urls}
        self._masters: dict[int, RedisServer] = {}

    async def aclose(self) -> None:
        await asyncio.gather(*(node.aclose() for node in self._nodes.values()))

    async def read(self, key: str, read: Read[T]) -> T:
        hash_slot = key_slot(key.encode())
        for _ in range(len(self._nodes) + MOST_REDIRECTS):
            node = self._masters.get(hash_slot) or next(iter(self._nodes.values()))
            try:
                value = await read(node)
            except exceptions.MovedError as moved:
                url = _with_address(node.url, moved.host, moved.port)
                if url not in self._nodes:
                    self._nodes[url] = RedisServer(url, self._options, role="any")
                self._masters[hash_slot] = self._nodes[url]
                failure: Exception = SourceError("has nodes that disagree about this key's master")
            except (exceptions.ConnectionError, exceptions.ClusterDownError, OSError) as error:
                failure = error
                await self._give_up(node)
            except asyncio.CancelledError:
                # The read timed out, so the next one starts elsewhere.
                await self._give_up(node)
                raise
            else:
                if self._nodes.get(node.url) is node:
                    self._masters[hash_slot] = node
                return value
        raise failure

    async def _give_up(self, node: RedisServer) -> None:
        """One of the url's hosts is asked last from now on. Any other is forgotten, since its pod may be gone."""
        if self._nodes.get(node.url) is node:
            self._masters = {hash_slot: each for hash_slot, each in self._masters.items() if each is not node}
            del self._nodes[node.url]
        if node.url in self._seeds:
            self._nodes[node.url] = node
        else:
            await node.aclose()


def _login(secret: Mapping[str, str], prefix: str = "") -> dict[str, Any]:
    return {key: secret[prefix + key].rstrip("\r\n") for key in ("username", "password") if prefix + key in secret}


def _with_address(url: str, host: str, port: int) -> str:
    """A node that does not know its own address gives no host."""
    parts = urlsplit(url)
    host = host or parts.hostname or ""
    return parts._replace(netloc=f"[{host}]:{port}" if ":" in host else f"{host}:{port}").geturl()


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
    elif isinstance(error, exceptions.MovedError):
        cause = "is a Redis Cluster; add settings: {cluster: true} to the source"
    elif isinstance(error, (exceptions.AskError, exceptions.TryAgainError)):
        cause = "is moving this key to another node"
    elif isinstance(error, exceptions.ClusterDownError):
        cause = "has no master for this key just now"
    elif text.startswith("No such master"):
        cause = "knows no master of that name; check the source's setting 'sentinel'"
    elif text.startswith("unknown command"):
        cause = "lacks a command; set 'sentinel' in the source's settings if, and only if, the url is a Sentinel's"
    elif text.startswith("WRONGTYPE"):
        cause = "holds another type at this key; use list for a list, set, sorted set or hash, and stream for a stream"
    elif "CERTIFICATE_VERIFY_FAILED" in text:
        cause = "has a certificate that is not trusted; put its CA in the Secret as ca.crt"
    elif isinstance(error, exceptions.ResponseError):
        cause = f"answered {text[:80]}"
    else:
        cause = "took no connection, or closed it"
    return SourceError(cause)
