"""The url and settings of a source of the kind `redis`."""

import re
from collections.abc import Mapping


def server_urls(url: str) -> list[str]:
    """One for each host of redis://A:26379,B:26379/0."""
    scheme, _, rest = url.partition("://")
    hosts, slash, database = rest.partition("/")
    return [f"{scheme}://{host}{slash}{database}" for host in hosts.split(",")]


def is_cluster(settings: Mapping[str, str]) -> bool:
    return settings.get("cluster", "").lower() == "true"


def check_entry(url: str, settings: Mapping[str, str]) -> None:
    """Raises ValueError with the remedy."""
    either = "settings: {sentinel: MASTER_NAME} or settings: {cluster: true}"
    if settings.keys() - {"sentinel", "cluster"} or settings.get("cluster", "true").lower() not in ("true", "false"):
        raise ValueError(f"set only {either}")
    if "sentinel" in settings and (is_cluster(settings) or not re.fullmatch(r"\S+", settings["sentinel"])):
        raise ValueError(f"set either {either}")
    if "," in url and "sentinel" not in settings and not is_cluster(settings):
        raise ValueError(f"put one host in the url, or add {either}")
    if is_cluster(settings) and re.search(r"[^/]/0*[1-9]", url):
        raise ValueError("remove the database's number from the url, since a Redis Cluster has only 0")
