"""The jobs that wait in Redis."""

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
