"""Every PodAutoscaler's route, and its lookup by headers or Host."""

import re
from collections.abc import Iterator

from activator.queue.route import Route
from autoscaler.kube.resources import Key

MOST_CACHED_LOOKUPS = 20_000
LONGEST_NAME = 260
_HOST = re.compile(r"([a-z0-9_.-]+?)\.?(?::[0-9]{0,5})?")


# How a request names its revision: by the namespace and revision in the Knative-Serving headers or, lacking either, by
# its Host. A plain tuple, since each request makes one.
Target = tuple[bytes, bytes, bytes]


def name_in(target: Target) -> str:
    namespace, revision, host = target
    name = b"%b/%b" % (namespace, revision) if namespace and revision else host
    return ascii(name[:LONGEST_NAME].decode("latin-1"))


class RouteTable:
    def __init__(self) -> None:
        self.routes: dict[Key, Route] = {}
        self._named: dict[str, set[Key]] = {}
        self._listed_hosts: dict[str, set[Key]] = {}
        self._lookups: dict[Target, Route] = {}

    def replace(self, key: Key, route: Route | None) -> None:
        self._lookups.clear()
        if old := self.routes.pop(key, None):
            unindex(self._named, key.name, key)
            for host in set(old.hosts):
                unindex(self._listed_hosts, host, key)
        if route:
            self.routes[key] = route
            self._named.setdefault(key.name, set()).add(key)
            for host in route.hosts:
                self._listed_hosts.setdefault(host, set()).add(key)

    def find(self, target: Target) -> Route | None:
        route = self._lookups.get(target)
        if route is None and max(map(len, target)) <= LONGEST_NAME and (route := self._look_up(target)):
            if len(self._lookups) >= MOST_CACHED_LOOKUPS:
                self._lookups.clear()
            self._lookups[target] = route
        return route

    def _look_up(self, target: Target) -> Route | None:
        namespace, revision, host = (part.decode("latin-1") for part in target)
        if namespace and revision:
            return self.routes.get(Key(namespace, revision))
        match = _HOST.fullmatch(host.lower())
        return self._by_host(match[1]) if match else None

    def _by_host(self, host: str) -> Route | None:
        # A Service's own name comes first, so that podtide.dev/hosts cannot take another revision's traffic.
        match host.split("."):
            case [name] if name in self._named:
                same_name = self._preferring_ours(self._named[name])
                return same_name[0] if len(same_name) == 1 else None
            case [name, namespace] | [name, namespace, "svc", *_] if Key(namespace, name) in self.routes:
                return self.routes[Key(namespace, name)]
        name = next((name for name in _names_matching(host) if name in self._listed_hosts), host)
        listing = self._preferring_ours(self._listed_hosts.get(name, set()))
        return min(listing, key=lambda route: (route.created_at, route.key), default=None)

    def _preferring_ours(self, keys: set[Key]) -> list[Route]:
        """PodAutoscalers of other classes get a name only when none of class podtide has it."""
        routes = [self.routes[key] for key in keys]
        return [route for route in routes if route.is_ours] or routes


def _names_matching(host: str) -> Iterator[str]:
    """The host itself, and then the wildcards that cover it, longest first."""
    yield host
    labels = host.split(".")
    # A Service's name is never a wildcard's, even while its PodAutoscaler is unknown, whatever the cluster's domain.
    if all(labels) and labels[2:3] != ["svc"]:
        yield from (".".join(("*", *labels[start:])) for start in range(1, len(labels)))


def unindex(index: dict[str, set[Key]], name: str, key: Key) -> None:
    index[name].remove(key)
    if not index[name]:
        del index[name]
