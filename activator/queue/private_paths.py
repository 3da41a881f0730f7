"""Recognises a client's call to a path that only podtide may call, however the pod's server might read it."""

import re
from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

from activator.request import ProxiedRequest, Refusal

PRIVATE = Refusal(403, "only podtide may call this path, unless it is in podtide.dev/public-paths")
# A proxy in the pod, the app's server and its router may each decode the path.
DECODINGS = 3
_SEPARATORS = re.compile(rb"[/\\;?#\0]+")
# Servers differ on which segments these remove: dot segments, parameters, a decoded `?`, or a host after `//`.
_DROPS_SEGMENTS = re.compile(rb"[;?#\0]|[/\\]\s*\.\.\s*(?:[/\\]|$)|^[/\\]{2}|^[^/\\]")


class PrivatePaths:
    __slots__ = ("_paths",)

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = [_segments(_decoded(path.encode().partition(b"?")[0])) for path in paths]

    def refuse(self, request: ProxiedRequest) -> bool:
        if request.is_remote:
            # The activator that has the request has checked its path, and does not send it.
            return False
        decoded = _decoded(request.path)
        for private in self._paths:
            if private and private[-1] not in decoded:
                continue
            segments = _segments(decoded)
            if private:
                # Some routers take a suffix, as in /drain.json, for the reply's format.
                segments = [private[-1] if each.startswith(private[-1] + b".") else each for each in segments]
            rest = iter(segments)
            if segments == private or (_DROPS_SEGMENTS.search(decoded) and all(each in rest for each in private)):
                return True
        return False


def _decoded(path: bytes) -> bytes:
    if b"%" in path:
        for _ in range(DECODINGS):
            path = unquote_to_bytes(path)
    return path.lower()


def _segments(path: bytes) -> list[bytes]:
    return [segment for segment in map(bytes.strip, _SEPARATORS.split(path)) if segment not in (b"", b".")]
