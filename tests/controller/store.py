"""Stands in for `Api`: it keeps objects, checks the conditions on patches, records writes and can refuse them.

Nothing here acts on an object. Tests play the ReplicaSet and the kubelet themselves.
"""

import asyncio
import copy
import re
from typing import Any, NamedTuple

from autoscaler.kube.client import ApiError, Page
from autoscaler.runtime import clock
from tests.controller.virtual_time import stamp

PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?")


class Write(NamedTuple):
    # Such as "pods" or "deployments/scale".
    resource: str
    name: str
    body: Any
    at: float


class Store:
    def __init__(self):
        self.objects = {}
        # Every attempt, in order.
        self.writes = []
        # By resource: the status to fail with, or None for no answer.
        self.refusals = {}
        # Answers admission requests. None stands for a webhook that the API server cannot reach.
        self.webhook = None
        self.server_version = {"gitVersion": "v1.34.3"}
        self._version = 0
        self._watches = []

    def put(self, plural, manifest):
        """Store an object as someone other than the controller would."""
        manifest = copy.deepcopy(manifest)
        meta = manifest["metadata"]
        self._version += 1
        defaults = {"uid": f"uid-{meta['name']}", "generation": 1, "creationTimestamp": stamp(clock.now())}
        manifest["metadata"] = defaults | meta | {"resourceVersion": str(self._version)}
        self.objects[plural, meta["namespace"], meta["name"]] = manifest
        self._notify("MODIFIED", plural, manifest)
        return manifest

    def edit(self, plural, namespace, name, change):
        return self.put(plural, merged(self.objects[plural, namespace, name], change))

    def remove(self, plural, namespace, name):
        self._version += 1
        last = merged(self.objects.pop((plural, namespace, name)), {"metadata": {"resourceVersion": self._version}})
        self._notify("DELETED", plural, last)

    async def get(self, path, params=None):
        if path == "/version":
            return self.server_version
        namespace, plural, name, _ = PATH.fullmatch(path).groups()
        if name:
            return self._existing(path, plural, namespace, name)
        if "metrics.k8s.io" in path:
            raise ApiError(f"GET {path}: 404 not found", 404)
        items = [each for key, each in self.objects.items() if _selects(path, params, key[0], each)]
        return {"items": items, "metadata": {"resourceVersion": str(self._version)}}

    async def list_page(self, path, params):
        page = await self.get(path, params)
        return Page(page["metadata"], page["items"])

    async def find(self, path):
        return self.objects.get(tuple(PATH.fullmatch(path).group(2, 1, 3)))

    async def delete(self, path, options):
        namespace, plural, name, _ = PATH.fullmatch(path).groups()
        await self._attempt(path, f"delete {plural}", name, options)
        if not options["preconditions"].items() <= self._existing(path, plural, namespace, name)["metadata"].items():
            raise ApiError(f"DELETE {path}: 409 a precondition failed", 409)
        self.remove(plural, namespace, name)

    async def evict(self, namespace, name, eviction):
        """Returns the webhook's warnings."""
        response = await self.admit(namespace, name, "admin", subResource="eviction", object=eviction)
        self._existing(name, "pods", namespace, name)
        if "deleteOptions" not in eviction:
            self.remove("pods", namespace, name)
        return response.get("warnings", [])

    async def admit(self, namespace, name, user, **fields):
        request = {"namespace": namespace, "name": name, "userInfo": {"username": user}, **fields}
        response = await self.webhook(request) if self.webhook else {"allowed": True}
        if not response["allowed"]:
            raise ApiError(response["status"]["message"], response["status"]["code"])
        return response

    async def watch(self, path, params):
        watch = path, params, asyncio.Queue()
        self._watches.append(watch)
        try:
            while True:
                yield await watch[2].get()
        finally:
            self._watches.remove(watch)

    async def create(self, path, manifest):
        namespace, plural, _, part = PATH.fullmatch(path).groups()
        name = manifest["metadata"]["name"]
        if part == "eviction":
            return await self.evict(namespace, name, manifest)
        await self._attempt(path, plural, name, manifest)
        if (plural, namespace, name) in self.objects:
            raise ApiError(f"POST {path}: 409 already exists", 409)
        return self.put(plural, merged(manifest, {"metadata": {"namespace": namespace}}))

    async def patch(self, path, change, *, strategic=False):
        namespace, plural, name, part = PATH.fullmatch(path).groups()
        await self._attempt(path, f"{plural}/{part}" if part else plural, name, change)
        before = self._existing(path, plural, namespace, name)
        if isinstance(change, list):
            # The one JSON Patch in use. A Scale leaves out a count of zero.
            (test, add), replicas = change, before["spec"]["replicas"]
            if test["value"] != (replicas or {}):
                raise ApiError(f"PATCH {path}: 422 the test failed", 422)
            change = {"spec": {"replicas": add["value"]}}
        if change.get("metadata", {}).get("resourceVersion") not in (None, before["metadata"]["resourceVersion"]):
            raise ApiError(f"PATCH {path}: 409 the object has been modified", 409)
        if strategic:
            pairs = zip(before["spec"]["containers"], change["spec"]["containers"], strict=True)
            change = {"spec": {"containers": [merged(*pair) for pair in pairs]}}
        if part == "scale":
            change = merged(change, {"metadata": {"generation": before["metadata"]["generation"] + 1}})
        return self.edit(plural, namespace, name, change)

    async def keep_warm(self):
        pass

    async def _attempt(self, path, resource, name, body):
        self.writes.append(Write(resource, name, body, clock.now()))
        await asyncio.sleep(0)
        if resource in self.refusals:
            raise ApiError(f"PATCH {path}: {self.refusals[resource]} refused", self.refusals[resource])

    def _existing(self, path, *key):
        if key not in self.objects:
            raise ApiError(f"GET {path}: 404 not found", 404)
        return self.objects[key]

    def _notify(self, kind, plural, manifest):
        for path, params, queue in self._watches:
            if _selects(path, params, plural, manifest):
                queue.put_nowait((kind, manifest))


def merged(target, change):
    """A JSON merge patch."""
    if not isinstance(change, dict):
        return change
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in change.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result


def _selects(path, params, plural, manifest):
    namespace, wanted, _, _ = PATH.fullmatch(path).groups()
    meta, label = manifest["metadata"], (params or {}).get("labelSelector")
    return wanted == plural and namespace in (None, meta["namespace"]) and label in (None, *meta.get("labels", ()))
