"""A request's spans, sent over OTLP. This module is imported only when tracing is on."""

import logging
import os
from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, ParentBasedTraceIdRatio, Sampler
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from activator.pods.backends import Backend
from activator.request import ProxiedRequest
from autoscaler.kube.resources import Key
from autoscaler.wire.activator_settings import Tracing, parse_rate

log = logging.getLogger(__name__)
T = TypeVar("T")

MOST_UNSENT_SPANS = 8192
EXPORT_EVERY_MS = 1000
EXPORT_TIMEOUT_S = 5
LONGEST_PATH = 512
_PROPAGATOR = TraceContextTextMapPropagator()
_METHODS = {name.encode(): name for name in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE")}


class Tracer:
    def __init__(self, settings: Tracing, own_pod: Key) -> None:
        names = {"k8s.namespace.name": own_pod.namespace, "k8s.pod.name": own_pod.name}
        resource = Resource.create({"service.name": os.getenv("OTEL_SERVICE_NAME") or "podtide-activator", **names})
        sampler = _unless_set(_sampler(settings), "OTEL_TRACES_SAMPLER")
        self._provider = TracerProvider(sampler, resource, shutdown_on_exit=False)
        queue_size = _unless_set(MOST_UNSENT_SPANS, "OTEL_BSP_MAX_QUEUE_SIZE")
        every_ms = _unless_set(EXPORT_EVERY_MS, "OTEL_BSP_SCHEDULE_DELAY")
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(settings), queue_size, every_ms))
        self._tracer = self._provider.get_tracer("podtide")

    def begin(self, key: Key, request: ProxiedRequest) -> "RequestTrace | None":
        """None for a request that is not sampled."""
        caller = Context()
        if parent := request.field(b"traceparent"):
            state = request.field(b"tracestate") or b""
            carrier = {"traceparent": parent.decode("latin-1"), "tracestate": state.decode("latin-1")}
            caller = _PROPAGATOR.extract(carrier, caller)
        method = _METHODS.get(request.method, "_OTHER")
        span = self._tracer.start_span("HTTP" if method == "_OTHER" else method, caller, trace.SpanKind.SERVER)
        if not span.is_recording():
            # Without our decision, the pod would make its own, and start a trace that lacks its first spans.
            if not parent:
                _pass_on(span, request)
            return None
        span.set_attributes(
            {
                "http.request.method": method,
                "url.path": request.path[:LONGEST_PATH].decode("ascii", "backslashreplace"),
                "network.protocol.version": request.protocol,
                "k8s.namespace.name": key.namespace,
                "kn.revision.name": key.name,
            }
        )
        return RequestTrace(self._tracer, span)

    def close(self) -> None:
        """Blocks until the remaining spans are sent."""
        self._provider.shutdown()


class RequestTrace:
    """The request's own span has one child at a time: the wait for a pod, or the pod's time."""

    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        self._tracer, self._span, self._context = tracer, span, trace.set_span_in_context(span, Context())
        self.trace_id = trace.format_trace_id(span.get_span_context().trace_id)
        self._child = tracer.start_span("wait for a pod", self._context)
        self._is_waiting = True

    def waiting_again(self) -> None:
        if not self._is_waiting:
            self._child.set_status(trace.StatusCode.ERROR, "the request did not reach the pod")
            self._next_child("wait for a pod", trace.SpanKind.INTERNAL, {})

    def sending(self, request: ProxiedRequest, backend: Backend) -> None:
        pod = {"k8s.pod.name": backend.pod.key.name, "server.address": backend.address[0]}
        self._next_child("relay" if backend.relay_fields else "proxy", trace.SpanKind.CLIENT, pod)
        _pass_on(self._child, request)

    def end(self, status: int) -> None:
        if status:
            self._span.set_attribute("http.response.status_code", status)
        if status >= 500 or not status:
            self._span.set_status(trace.StatusCode.ERROR, None if status else "the client left before the reply")
        self._child.end()
        self._span.end()

    def _next_child(self, name: str, kind: trace.SpanKind, attributes: Mapping[str, str]) -> None:
        self._child.end()
        self._child = self._tracer.start_span(name, self._context, kind, attributes)
        self._is_waiting = kind is trace.SpanKind.INTERNAL


def _pass_on(span: trace.Span, request: ProxiedRequest) -> None:
    """`tracestate` and `baggage` pass unchanged."""
    fields: dict[str, str] = {}
    _PROPAGATOR.inject(fields, trace.set_span_in_context(span, Context()))
    request.set_field(b"traceparent", fields["traceparent"].encode())


def _unless_set(value: T, *variables: str) -> T | None:
    """As in Knative, OpenTelemetry's variables win. Its SDK reads one only in place of an argument that is None."""
    return None if any(map(os.getenv, variables)) else value


def _sampler(settings: Tracing) -> Sampler:
    """As Knative's components sample, so that a trace has all of their spans and ours, or none."""
    rate = settings.rate
    if text := os.getenv("OTEL_TRACES_SAMPLER_ARG"):
        try:
            rate = parse_rate(text)
        except ValueError as remedy:
            log.warning("OTEL_TRACES_SAMPLER_ARG is %r, so tracing-sampling-rate applies; %s", text, remedy)
    if rate == 1 or settings.protocol == "stdout":
        return ALWAYS_ON
    return ParentBasedTraceIdRatio(rate) if rate else ALWAYS_OFF


def _exporter(settings: Tracing) -> SpanExporter:
    if settings.protocol == "stdout":
        return ConsoleSpanExporter(formatter=_one_line)
    endpoint = _unless_set(settings.endpoint, "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    # As in Knative, an endpoint with no scheme means TLS.
    url = endpoint and (endpoint if "://" in endpoint else f"https://{endpoint}")
    if settings.protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter(url or None, timeout=EXPORT_TIMEOUT_S)
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    if url and not urlsplit(url).path.strip("/"):
        url = f"{url.rstrip('/')}/v1/traces"
    return over_http.OTLPSpanExporter(url or None, timeout=EXPORT_TIMEOUT_S)


def _one_line(span: ReadableSpan) -> str:
    return f"{span.to_json(indent=None)}\n"
