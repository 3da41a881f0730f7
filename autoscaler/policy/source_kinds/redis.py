"""The jobs that wait in Redis."""

import re
from collections.abc import Mapping

from podtide import SignalValue, Source, SourceError, source

MOST_KEYS = 64
LONGEST_KEY = 512


@source
async def redis(
    source: Source, *, list: list[str] | None = None, stream: str | None = None, group: str | None = None
) -> float | SignalValue:
    """The lengths of lists or sorted sets, added up; or a stream's entries that a group has not acknowledged."""
    if problem := option_problem(list, stream, group):
        raise SourceError(problem)
    if "redis" not in source.clients:
        # The Redis library takes memory that a controller with no such source can do without.
        from autoscaler.policy.source_kinds.redis_client import RedisClient

        source.clients["redis"] = RedisClient(source)
    client = source.clients["redis"]
    count: float | SignalValue = await (client.length(list) if list else client.unacknowledged(stream, group))
    return count


def option_problem(list: list[str] | None = None, stream: str | None = None, group: str | None = None) -> str | None:
    if bool(list) == bool(stream or group) or bool(stream) != bool(group):
        return "set either list, or stream and group"
    if len(list or ()) > MOST_KEYS or any(len(key) > LONGEST_KEY for key in list or [stream or ""]):
        return f"keep to {MOST_KEYS} keys of {LONGEST_KEY} characters"
    return None


def server_urls(url: str) -> list[str]:
    """One for each host of redis://A:26379,B:26379/0."""
    scheme, _, rest = url.partition("://")
    hosts, slash, database = rest.partition("/")
    return [f"{scheme}://{host}{slash}{database}" for host in hosts.split(",")]


def is_cluster(settings: Mapping[str, str]) -> bool:
    return settings.get("cluster", "").lower() == "true"


def check_entry(url: str, settings: Mapping[str, str]) -> None:
    """Raises ValueError with the remedy."""
    either = "settings: {sentinel: MASTER_NAME} or settings: {cluster: true}"
    if settings.keys() - {"sentinel", "cluster"} or settings.get("cluster", "true").lower() not in ("true", "false"):
        raise ValueError(f"set only {either}")
    if "sentinel" in settings and (is_cluster(settings) or not re.fullmatch(r"\S+", settings["sentinel"])):
        raise ValueError(f"set either {either}")
    if "," in url and "sentinel" not in settings and not is_cluster(settings):
        raise ValueError(f"put one host in the url, or add {either}")
    if is_cluster(settings) and re.search(r"[^/]/0*[1-9]", url):
        raise ValueError("remove the database's number from the url, since a Redis Cluster has only 0")
