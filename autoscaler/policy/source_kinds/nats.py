"""The messages that a consumer of a NATS JetStream stream has not finished."""

import re

from autoscaler.policy.source_kinds.shared import kept_client
from podtide import Source, SourceError, source


@source
async def nats(source: Source, *, stream: str, consumer: str) -> float | None:
    """The messages of a JetStream consumer that are pending or unacknowledged."""
    if problem := option_problem(stream, consumer):
        raise SourceError(problem)
    client = await kept_client(source, "nats_client:NatsClient")
    count: int | None = await client.unfinished(stream, consumer)
    return count


def option_problem(stream: str, consumer: str) -> str | None:
    """Each name becomes one token of a subject, and must not lead anywhere else."""
    for option, name in (("stream", stream), ("consumer", consumer)):
        if not name.isprintable() or not re.fullmatch(r"[^\s.*>/\\]{1,255}", name):
            return f"set {option} to a name of 1 to 255 characters, with no space and none of . * > / \\"
    return None
