"""The two kinds of Lease: one that each controller renews, and one for each shard that names its holder."""

from dataclasses import dataclass

from autoscaler.kube.resources import Json, Key, key_of
from autoscaler.runtime import clock

KIND_LABEL = "podtide.dev/lease"
MEMBER, SHARD = "member", "shard"


@dataclass(frozen=True, slots=True)
class Lease:
    key: Key
    kind: str
    version: str
    holder: str


def parse_lease(manifest: Json) -> Lease:
    meta = manifest["metadata"]
    holder = manifest.get("spec", {}).get("holderIdentity", "")
    return Lease(key_of(manifest), meta["labels"][KIND_LABEL], meta["resourceVersion"], holder)


def lease_manifest(name: str, kind: str, spec: Json) -> Json:
    return {"metadata": {"name": name, "labels": {KIND_LABEL: kind}}, "spec": spec}


def micro_time() -> str:
    """For people to read. No decision rests on it, so clocks need not agree."""
    return clock.timestamp(microseconds=True)
