"""The paths of a revision that only podtide may call. The controller puts them in the status, for the activators."""

from collections.abc import Collection
from typing import Literal

import msgspec

from autoscaler.kube.resources import Json

PRIVATE_PATHS_KEY = "podtide.dev/private-paths"
MOST_PRIVATE_PATHS = 64


class _Stored(msgspec.Struct):
    paths: tuple[str, ...]
    version: Literal[1] = 1


def private_paths_text(paths: Collection[str]) -> str | None:
    return msgspec.json.encode(_Stored(tuple(sorted(paths)))).decode() if paths else None


def read_private_paths(status: Json) -> tuple[str, ...]:
    text = (status.get("annotations") or {}).get(PRIVATE_PATHS_KEY)
    try:
        return msgspec.json.decode(text, type=_Stored).paths[:MOST_PRIVATE_PATHS] if text else ()
    except (msgspec.DecodeError, RecursionError):
        return ()
