"""Which of the activators' ports belongs to which revision, for the revisions that Knative did not make.

Each shard has a range of ports, and a table of them in an annotation of a Lease in podtide's namespace. It is a Lease
because the controller may write those, but not the operator's ConfigMaps. The shard's controller writes the table, and
every activator watches it. An activator answers on the link with the ports on which it listens.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec

from autoscaler.kube.cache import Cache
from autoscaler.kube.client import Api
from autoscaler.kube.resources import LEASES, Json, Key
from autoscaler.wire.placement import SHARDS

SHARD_LABEL = "podtide.dev/ports-of-shard"
TABLE_KEY = "podtide.dev/ports"
# With names of the greatest length, a full table still fits in an object's 256 KiB of annotations.
PORTS_IN_SHARD = 1400
# Linux gives outgoing connections the ports from 32768.
REVISION_PORTS = range(10_000, 10_000 + SHARDS * PORTS_IN_SHARD)
# An Istio sidecar listens among these.
SIDECAR_PORTS = range(15_000, 15_100)

# shared: the shared ports serve the revision too, since its addresses named them and an ingress may still do so.
# own: only this port serves the revision.
# released: nothing listens there, but an ingress may still remember the port, so no other revision gets it yet.
Use = Literal["shared", "own", "released"]


class Assignment(msgspec.Struct, frozen=True, array_like=True, gc=False):
    port: int
    namespace: str
    name: str
    use: Use = "own"

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)


class _Stored(msgspec.Struct):
    version: Literal[1]
    assignments: tuple[Assignment, ...]


@dataclass(frozen=True, slots=True)
class PortTable:
    shard: int
    version: str
    # None if the table cannot be read, as when a later release has written it.
    assignments: tuple[Assignment, ...] | None


def port_tables(api: Api, namespace: str) -> Cache[PortTable]:
    return Cache(api, LEASES, parse_port_table, namespace=namespace, labels=SHARD_LABEL)


def parse_port_table(manifest: Json) -> PortTable:
    meta = manifest["metadata"]
    try:
        assignments = msgspec.json.decode(meta.get("annotations", {}).get(TABLE_KEY, ""), type=_Stored).assignments
    except msgspec.DecodeError:
        assignments = None
    return PortTable(int(meta["labels"][SHARD_LABEL]), meta["resourceVersion"], assignments)


def table_name(shard: int) -> str:
    return f"ports-{shard}"


def table_metadata(shard: int, assignments: Iterable[Assignment]) -> Json:
    text = msgspec.json.encode(_Stored(1, tuple(assignments))).decode()
    return {"name": table_name(shard), "labels": {SHARD_LABEL: str(shard)}, "annotations": {TABLE_KEY: text}}


def ports_of(shard: int) -> range:
    return REVISION_PORTS[shard * PORTS_IN_SHARD : (shard + 1) * PORTS_IN_SHARD]


def as_bits(ports: Iterable[int]) -> bytes:
    """A set of revisions' ports, as the link carries it."""
    bits = bytearray(len(REVISION_PORTS) // 8)
    for port in ports:
        byte, bit = divmod(port - REVISION_PORTS.start, 8)
        bits[byte] |= 1 << bit
    return bytes(bits)


def from_bits(bits: bytes) -> Iterator[int]:
    for start, byte in zip(REVISION_PORTS[::8], bits, strict=False):
        if byte:
            yield from (start + bit for bit in range(8) if byte >> bit & 1)


def has_bit(bits: bytes, port: int) -> bool:
    byte, bit = divmod(port - REVISION_PORTS.start, 8)
    return byte < len(bits) and bool(bits[byte] >> bit & 1)
