"""Making a revision's Service, Endpoints and EndpointSlices podtide's, and never someone else's."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from autoscaler.controller.cluster import owner_reference
from autoscaler.kube.cache import Cache
from autoscaler.kube.client import Api, ApiError
from autoscaler.kube.owned import OWNED_LABEL, Owned
from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.resources import POD_AUTOSCALERS, Json, Key, Resource

T = TypeVar("T", bound=Owned)


class NotOwnedError(Exception):
    """An object with the name that the revision needs belongs to someone else."""

    def __init__(self, kind: str, key: Key) -> None:
        super().__init__(
            f"{kind} {key} exists and is not this PodAutoscaler's; delete it, or rename the PodAutoscaler."
        )


class Wanted:
    """One object as it should be. A label whose value is None should be absent."""

    def __init__(
        self, autoscaler: PodAutoscaler, resource: Resource, name: str, labels: Mapping[str, str | None], content: Json
    ) -> None:
        self.key = Key(autoscaler.key.namespace, name)
        self.labels = {**autoscaler.labels, OWNED_LABEL: "true", **labels}
        self._owner = owner_reference(POD_AUTOSCALERS, "PodAutoscaler", autoscaler.key.name, autoscaler.uid)
        self._resource, self._content = resource, content

    async def create_or_find(self, api: Api, cache: Cache[T], parse: Callable[[Json], T]) -> T | None:
        """Returns the object if it was there already. An object that lacks podtide's label is in no cache."""
        if found := cache.get(self.key):
            return found
        labels = {name: value for name, value in self.labels.items() if value is not None}
        try:
            cache.accept(await api.create(self._resource.path(self.key.namespace), self._manifest(labels=labels)))
        except ApiError as error:
            if error.status != 409:
                raise
            return parse(await api.get(self._resource.path(*self.key)))
        return None

    async def correct(self, api: Api, cache: Cache[T], found: T) -> None:
        """Write the object if it differs, on condition that it has not changed since it was read."""
        has_labels = all(found.labels.get(name) == value for name, value in self.labels.items())
        if (found.owner or {}).get("uid") != self._owner["uid"] or found.content != self._content or not has_labels:
            change = self._manifest(labels=self.labels, resourceVersion=found.version)
            cache.accept(await api.patch(self._resource.path(*self.key), change))

    def _manifest(self, **metadata: object) -> Json:
        return {"metadata": {"name": self.key.name, "ownerReferences": [self._owner], **metadata}, **self._content}
