"""Knative's Revision, as far as its garbage collection goes."""

from typing import NamedTuple

from autoscaler.kube.resources import Json, Key, key_of

# Knative copies a Revision's other annotations to its pods' template, which rolls them. It leaves this one out.
NO_GC_KEY = "serving.knative.dev/no-gc"
# Knative reads "true" in any case. The spelling tells podtide's mark from a user's, even one written over the mark.
OWN_NO_GC = "tRuE"


class KnativeRevision(NamedTuple):
    key: Key
    version: str
    no_gc: str | None

    @property
    def has_own_mark(self) -> bool:
        return self.no_gc == OWN_NO_GC


def parse_revision(manifest: Json) -> KnativeRevision:
    meta = manifest["metadata"]
    return KnativeRevision(key_of(manifest), meta["resourceVersion"], meta.get("annotations", {}).get(NO_GC_KEY))
