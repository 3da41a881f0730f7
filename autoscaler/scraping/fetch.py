"""Bounded GETs to a pod's own IP."""

import aiohttp
from yarl import URL

from autoscaler.kube.pods import host_port

SCRAPE_TIMEOUT_S = 2.0


class ScrapeError(Exception):
    """The message is the same each time for one cause, so that it can stand in a condition."""


def scrape_session() -> aiohttp.ClientSession:
    # No limit on connections: pods that hang must not use up those of other revisions.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(SCRAPE_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        headers={"User-Agent": "podtide", "Accept-Encoding": "identity"},
    )


async def fetch(session: aiohttp.ClientSession, ip: str, port: int, path: str, accept: str, most_bytes: int) -> bytes:
    url = URL(f"http://{host_port(ip, port)}{path}", encoded=True)
    try:
        async with session.get(url, headers={"Accept": accept}, allow_redirects=False) as reply:
            if reply.status != 200:
                raise ScrapeError(
                    f"answered {reply.status}{', and redirects are not followed' * (reply.status // 100 == 3)}"
                )
            body = bytearray()
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > most_bytes:
                    raise ScrapeError(f"sent more than {most_bytes} bytes")
            return bytes(body)
    except TimeoutError:
        raise ScrapeError(f"did not answer within {SCRAPE_TIMEOUT_S:g}s") from None
    except aiohttp.ClientConnectorError:
        raise ScrapeError("took no connection") from None
    except aiohttp.ClientError:
        raise ScrapeError("gave no complete HTTP reply") from None
