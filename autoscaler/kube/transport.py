"""HTTP to a real API server."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from autoscaler.kube.client import CALL_TIMEOUT_S, TOO_LARGE, WATCH_LENGTH_S, Api, ApiError, Page
from autoscaler.kube.credentials import Credentials, CredentialsError
from autoscaler.kube.decoding import decode
from autoscaler.kube.field_managers import OWN_MANAGER
from autoscaler.kube.resources import Json

# The API server closes a connection that has been idle for 90 s.
IDLE_CONNECTION_S = 60
READ_BUFFER_BYTES = 2**18
_SILENCE = aiohttp.ClientTimeout(connect=CALL_TIMEOUT_S, sock_read=WATCH_LENGTH_S + CALL_TIMEOUT_S)


def connect(credentials: Credentials, may_write: Callable[[], bool] = lambda: True) -> Api:
    """An `Api` with a connection pool of its own."""
    return Api(HttpTransport(credentials), may_write)


class _RawPage(msgspec.Struct):
    metadata: Json
    items: list[msgspec.Raw] | None = None


class HttpTransport:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._authorization: str | None = None
        self._authorized_until = 0.0
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=credentials.tls, keepalive_timeout=IDLE_CONNECTION_S),
            read_bufsize=READ_BUFFER_BYTES,
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None,
        body: Json | list[Json] | None,
        content_type: str,
    ) -> Json:
        data = None if body is None else msgspec.json.encode(body)
        async with self._request(method, path, params, data, content_type) as reply:
            answer: Json = await decode(await reply.read())
            return answer

    async def list_page(self, path: str, params: Mapping[str, str], most_bytes: int) -> Page:
        body = bytearray()
        async with self._request("GET", path, params) as reply:
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > most_bytes:
                    raise ApiError(f"GET {path}: the page is over {most_bytes} bytes", TOO_LARGE)
            page = await decode(body, _RawPage)
        return Page(page.metadata, map(msgspec.json.decode, page.items or ()))

    async def watch(self, path: str, params: Mapping[str, str]) -> AsyncIterator[Json]:
        async with self._request("GET", path, params) as reply:
            async for line in _lines(reply.content):
                yield await decode(line)

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        data: bytes | None = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            headers = [("Content-Type", content_type), ("User-Agent", OWN_MANAGER), *await self._identity()]
            async with self._session.request(
                method,
                self._credentials.server + path,
                params=params,
                data=data,
                headers=headers,
                timeout=_SILENCE,
                server_hostname=self._credentials.server_name,
                proxy=self._credentials.proxy,
            ) as reply:
                if reply.status == 401:
                    self._authorized_until = 0
                    self._credentials.on_rejected()
                if reply.status >= 400:
                    raise await _refusal(reply)
                yield reply
        except (aiohttp.ClientError, OSError, msgspec.DecodeError, CredentialsError) as error:
            raise ApiError(f"{method} {path}: {str(error) or 'no answer in time'}") from error

    async def _identity(self) -> list[tuple[str, str]]:
        if time.monotonic() >= self._authorized_until:
            self._authorization = await self._credentials.authorization()
            self._authorized_until = time.monotonic() + self._credentials.reuse_s
        authorization = [("Authorization", self._authorization)] if self._authorization else []
        return [*authorization, *self._credentials.impersonation]


async def _lines(content: aiohttp.StreamReader) -> AsyncIterator[bytearray]:
    """Unlike aiohttp's own, these may be longer than its buffer."""
    line = bytearray()
    async for chunk in content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line += end
            yield line
            line = bytearray()
        line += rest


async def _refusal(reply: aiohttp.ClientResponse) -> ApiError:
    is_status = reply.content_type == "application/json"
    detail = (await reply.json()).get("message") if is_status else (await reply.text(errors="replace"))[:200]
    pause = reply.headers.get("Retry-After", "")
    message = f"{reply.method} {reply.url.path}: {reply.status} {detail}"
    return ApiError(message, reply.status, int(pause) if pause.isdecimal() else 0)
