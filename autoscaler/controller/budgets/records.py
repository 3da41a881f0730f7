"""A budget's record, stored in an annotation of a Lease in podtide's namespace."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from autoscaler.kube.cache import Cache
from autoscaler.kube.client import Api
from autoscaler.kube.resources import LEASES, Json, Key, key_of
from decider.budget.ledger import Entry

BUDGET_LABEL = "podtide.dev/budget"
RECORD_KEY = "podtide.dev/reservations"


class _Stored(msgspec.Struct):
    version: Literal[1]
    # Amounts of another resource would mean nothing.
    resource: str
    # By NAMESPACE/NAME.
    entries: dict[str, Entry]


@dataclass(frozen=True, slots=True)
class Record:
    key: Key
    version: str
    resource: str
    # None if the entries cannot be read, as when a later release has written them.
    entries: Mapping[str, Entry] | None


class Records:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self.cache = Cache(api, LEASES, _parse, namespace=namespace, labels=BUDGET_LABEL)

    async def write(self, budget: str, before: Record | None, resource: str, entries: Mapping[str, Entry]) -> None:
        """Raises ApiError with 409 if the record is no longer `before`."""
        name, text = lease_name(budget), msgspec.json.encode(_Stored(1, resource, dict(entries))).decode()
        metadata = {"name": name, "labels": {BUDGET_LABEL: budget}, "annotations": {RECORD_KEY: text}}
        if before:
            change = {"metadata": {**metadata, "resourceVersion": before.version}}
            self.cache.accept(await self._api.patch(LEASES.path(self._namespace, name), change))
        else:
            self.cache.accept(await self._api.create(LEASES.path(self._namespace), {"metadata": metadata}))


def lease_name(budget: str) -> str:
    return f"budget-{budget}"


def budget_of(record: Record) -> str:
    return record.key.name.removeprefix(lease_name(""))


def _parse(manifest: Json) -> Record:
    meta = manifest["metadata"]
    try:
        stored = msgspec.json.decode(meta.get("annotations", {}).get(RECORD_KEY, ""), type=_Stored)
    except msgspec.DecodeError:
        return Record(key_of(manifest), meta["resourceVersion"], "", None)
    return Record(key_of(manifest), meta["resourceVersion"], stored.resource, stored.entries)
