"""HTTP/2 headers: rewriting a request's for the pod, and removing hop-by-hop fields from replies and trailers."""

from time import monotonic

from activator.framer import FIELD_OBJECT_BYTES, FIELD_OVERHEAD, Headers
from activator.http1.fields import HOP_BY_HOP, INTERNAL
from activator.http2 import grpc
from activator.pods.backends import Backend
from activator.request import Refusal
from activator.routing.table import Target

# Content-Length and TE may pass: libnghttp2 checks the length against the body, and that TE is only `trailers`.
_NOT_PASSED = HOP_BY_HOP - {b"content-length", b"te"}
_NOT_PASSED_TO_PODS = _NOT_PASSED | INTERNAL | {b":authority", b"host", b"x-forwarded-for"}
_FROM_ACTIVATOR = (b"k-proxy-request", b"activator")


class Head:
    __slots__ = ("_passed", "_received_at", "deadline", "fields", "memory_bytes", "size", "target")

    def __init__(self, headers: Headers, peer: bytes) -> None:
        fields = self.fields = dict(headers)
        size, passed = 0, []
        for field in headers:
            name, value = field
            size += len(name) + len(value)
            if name not in _NOT_PASSED_TO_PODS:
                passed.append(field)
        if b"x-forwarded-for" in fields:
            peer = b", ".join([*(value for name, value in headers if name == b"x-forwarded-for"), peer])
        passed.append((b"x-forwarded-for", peer))
        self._passed = passed
        self.size = size + FIELD_OVERHEAD * len(headers)
        self.memory_bytes = size + FIELD_OBJECT_BYTES * len(headers)
        self.target: Target = (
            fields.get(b"knative-serving-namespace", b""),
            fields.get(b"knative-serving-revision", b""),
            fields.get(b":authority") or fields.get(b"host", b""),
        )
        self._received_at = monotonic()
        self.deadline: float | None = None

    def read_deadline(self) -> float | None:
        """Only a call that waits needs this. Any other passes its `grpc-timeout` on as it came."""
        if self.deadline is None and (timeout := self.fields.get(grpc.TIMEOUT_FIELD)) and self.is_grpc:
            timeout_s = grpc.parse_timeout(timeout)
            self.deadline = None if timeout_s is None else self._received_at + timeout_s
        return self.deadline

    @property
    def is_grpc(self) -> bool:
        return grpc.is_grpc(self.fields.get(b"content-type", b""))

    def field(self, name: bytes) -> bytes | None:
        if name not in self.fields and name != b"x-forwarded-for":
            return None
        values = [value for key, value in self._passed if key == name]
        return b",".join(values) if values else None

    def add_field(self, name: bytes, value: bytes) -> None:
        self.fields[name] = value
        self._passed.append((name, value))

    def drop_field(self, name: bytes) -> None:
        if name in self.fields:
            self._passed = [field for field in self._passed if field[0] != name]

    def for_pod(self, backend: Backend) -> Headers:
        if self.deadline is not None:
            self.drop_field(grpc.TIMEOUT_FIELD)
            self.add_field(grpc.TIMEOUT_FIELD, grpc.format_timeout(self.deadline - monotonic()))
        host, passed = self.target[2], self._passed
        original = (b"k-original-host", self.fields.get(b"k-original-host") or host)
        if backend.relay_fields:
            return [(b":authority", host), *passed, original, *backend.relay_fields]
        if backend.pod.has_queue_proxy:
            return [(b":authority", backend.authority), *passed, original, _FROM_ACTIVATOR]
        return [(b":authority", host or backend.authority), *passed]


def heap_bytes_of(headers: Headers) -> int:
    return sum(len(name) + len(value) + FIELD_OBJECT_BYTES for name, value in headers)


def cleaned(headers: Headers, *, request: bool = False) -> Headers:
    dropped = _NOT_PASSED_TO_PODS if request else _NOT_PASSED
    for name, _ in headers:
        if name in dropped:
            return [field for field in headers if field[0] not in dropped]
    return headers


def refusal_head(refusal: Refusal) -> Headers:
    return [(b":status", b"%d" % refusal.status), *((name.lower(), value) for name, value in refusal.all_fields)]
