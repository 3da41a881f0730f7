"""Reads the writes of podtide's service accounts from the API server's audit log."""

import json
from dataclasses import dataclass
from pathlib import Path

from autoscaler.kube.pods import parse_time


@dataclass(frozen=True)
class Write:
    # Seconds since the epoch, when the server received the write.
    at: float
    # `controller` or `activator`.
    account: str
    verb: str
    # The resource and any subresource, as in `deployments/scale`.
    resource: str
    namespace: str
    name: str
    status: int


def read_writes(log: Path) -> list[Write]:
    # The last piece is empty, or a line that is still being written.
    *lines, _ = log.read_bytes().split(b"\n")
    writes = []
    for event in map(json.loads, lines):
        target = event.get("objectRef", {})
        writes.append(
            Write(
                at=parse_time(event["requestReceivedTimestamp"]),
                account=event["user"]["username"].rpartition(":")[2],
                verb=event["verb"],
                resource="/".join(target[part] for part in ("resource", "subresource") if part in target),
                namespace=target.get("namespace", ""),
                name=target.get("name", ""),
                status=event["responseStatus"]["code"],
            )
        )
    return sorted(writes, key=lambda write: write.at)
